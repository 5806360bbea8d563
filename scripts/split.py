"""Cut a large gzip file into parts."""

from tokenmill.job import command_line
from tokenmill.plan.split import SplitJob, split

if __name__ == "__main__":
    with command_line(SplitJob) as (job, _):
        split(job)
