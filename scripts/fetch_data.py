"""Download one file of a pinned data set."""

from tokenmill.fetch.data import FetchDataJob, fetch_data
from tokenmill.job import command_line

if __name__ == "__main__":
    with command_line(FetchDataJob, commit="a commit that has the file") as (job, arguments):
        fetch_data(job, arguments.commit)
