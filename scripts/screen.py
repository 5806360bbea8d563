"""Fit a cheap model to a classifier's scores, and choose its cut."""

from tokenmill.job import command_line
from tokenmill.score.screen.fit import fit_screen
from tokenmill.score.screen.job import ScreenJob

if __name__ == "__main__":
    with command_line(ScreenJob, top="the largest `top` that the scores must serve, or 0") as (job, arguments):
        fit_screen(job, arguments.threads, float(arguments.top))
