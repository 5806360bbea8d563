"""Write an evaluation's n-grams."""

from tokenmill.evaluate.job import NgramsJob
from tokenmill.evaluate.texts import collect_ngrams
from tokenmill.job import command_line

if __name__ == "__main__":
    with command_line(NgramsJob) as (job, _):
        collect_ngrams(job)
