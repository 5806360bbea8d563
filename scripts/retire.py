"""Move outputs that have left the plan out of the result folders."""

from tokenmill.job import command_line
from tokenmill.plan.retire import RetireJob, retire

if __name__ == "__main__":
    with command_line(RetireJob) as (job, _):
        retire(job)
