rule train_model:
    """Train a model."""
    input:
        mill.inputs("train"),
    output:
        directory(layout.CHECKPOINT),
    log:
        "logs/train/{model}.log",
    conda:
        "../envs/tokenmill.yaml"
    threads: 16
    params:
        job=mill.job("train"),
        micro_batch_size=mill.micro_batch_size,
    shell:
        "{mill.scripts}/train.py --job {params.job:q} --threads {threads}"
        " --micro-batch-size {params.micro_batch_size} 2>&1 | tee {log:q} >&2"
