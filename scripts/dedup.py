"""Find a dataset's copies."""

from tokenmill.dedup.copies import find_copies
from tokenmill.dedup.job import CopiesJob
from tokenmill.job import command_line

if __name__ == "__main__":
    with command_line(CopiesJob) as (job, arguments):
        find_copies(job, arguments.threads)
