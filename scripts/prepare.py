"""Choose how a classifier runs, and check that against plain fp32."""

from tokenmill.job import command_line
from tokenmill.score.job import PrepareJob
from tokenmill.score.prepare import prepare

if __name__ == "__main__":
    with command_line(PrepareJob) as (job, arguments):
        prepare(job, arguments.threads)
