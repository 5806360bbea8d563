"""Add up the accounts of a dataset's kept text."""

from tokenmill.job import command_line
from tokenmill.keep.job import CountJob
from tokenmill.keep.kept import count_kept

if __name__ == "__main__":
    with command_line(CountJob) as (job, _):
        count_kept(job)
