"""Write someone else's model as a litgpt checkpoint."""

from tokenmill.convert.job import ConvertJob
from tokenmill.convert.source import convert_model
from tokenmill.job import command_line

if __name__ == "__main__":
    with command_line(ConvertJob) as (job, arguments):
        convert_model(job, arguments.threads)
