"""Freeze the pages on which a classifier is checked."""

from tokenmill.job import command_line
from tokenmill.read.sample import Sample
from tokenmill.score.job import SampleJob
from tokenmill.score.sample import draw_sample

if __name__ == "__main__":
    with command_line(SampleJob, pages="where to find them, as JSON") as (job, arguments):
        draw_sample(job, Sample.model_validate_json(arguments.pages))
