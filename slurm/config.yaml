# snakemake --profile slurm. docs/cluster.md explains it.

# Your cluster. Nothing else needs editing.
default-resources:
  # slurm_account: my-project
  # slurm_partition: cpu      # without it: the cluster's default partition
  # gpu_partition: gpu        # without it: the same partition. `none` if there are no GPUs.
  max_runtime: 1440           # minutes that a job may ask for. Longer training saves, and is queued again.
  max_mem_mb: 250000          # what a job may ask for on one node

executor: slurm
jobs: 500                     # queued or running at one time
local-cores: 4                # on the submit host, for downloads and uploads
retries: 2                    # each with more memory and time
keep-going: true
latency-wait: 60
slurm-requeue: true
slurm-logdir: logs/slurm
# The default scheduler solves an integer program for every round of submissions.
scheduler: greedy
