"""Put a trained classifier under results/classifiers."""

from tokenmill.classifier.job import CopyJob
from tokenmill.classifier.result import copy_classifier
from tokenmill.job import command_line

if __name__ == "__main__":
    with command_line(CopyJob) as (job, _):
        copy_classifier(job)
