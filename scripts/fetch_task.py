"""Store the data of a harness task."""

from tokenmill.evaluate.harness import fetch_task
from tokenmill.evaluate.job import FetchTaskJob
from tokenmill.job import command_line

if __name__ == "__main__":
    with command_line(FetchTaskJob) as (job, _):
        fetch_task(job)
