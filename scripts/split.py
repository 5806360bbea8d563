"""Cut a large file into parts."""

from tokenmill.job import command_line
from tokenmill.read.split import SplitJob, split

if __name__ == "__main__":
    with command_line(SplitJob) as (job, _):
        split(job)
