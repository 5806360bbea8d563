"""Choose how a classifier runs, and check that against plain fp32."""

from tokenmill.job import command_line
from tokenmill.score.job import PrepareJob, Sample
from tokenmill.score.prepare import prepare

if __name__ == "__main__":
    with command_line(PrepareJob, sample="where to find pages for the gate, as JSON") as (job, arguments):
        prepare(job, Sample.model_validate_json(arguments.sample), arguments.threads)
