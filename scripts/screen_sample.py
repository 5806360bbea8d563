"""Freeze the pages to which a screen is fitted."""

from tokenmill.job import command_line
from tokenmill.read.sample import Sample
from tokenmill.score.screen.job import ScreenSampleJob
from tokenmill.score.screen.sample import draw_screen_sample

if __name__ == "__main__":
    with command_line(ScreenSampleJob, pages="where to find them, as JSON") as (job, arguments):
        draw_screen_sample(job, Sample.model_validate_json(arguments.pages))
