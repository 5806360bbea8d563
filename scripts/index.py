"""Write a dataset's indexes and accounts."""

from tokenmill.job import command_line
from tokenmill.pack.index import write_index
from tokenmill.pack.job import IndexJob

if __name__ == "__main__":
    with command_line(IndexJob) as (job, _):
        write_index(job)
