"""Upload to one Hub repository."""

from tokenmill.job import command_line
from tokenmill.publish.job import PublishJob
from tokenmill.publish.run import publish

if __name__ == "__main__":
    with command_line(PublishJob) as (job, arguments):
        publish(job, arguments.threads)
