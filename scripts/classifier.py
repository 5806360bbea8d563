"""Train a classifier from labels."""

from tokenmill.classifier.fit import train_classifier
from tokenmill.classifier.job import ClassifierJob
from tokenmill.job import command_line

if __name__ == "__main__":
    with command_line(ClassifierJob) as (job, arguments):
        train_classifier(job, arguments.threads)
