"""Find where `top` cuts a whole source."""

from tokenmill.job import command_line
from tokenmill.keep.job import TopJob
from tokenmill.keep.top import find_top

if __name__ == "__main__":
    with command_line(TopJob) as (job, _):
        find_top(job)
