"""Train a model."""

from tokenmill.job import command_line
from tokenmill.train.job import TrainJob
from tokenmill.train.loop import train_model

if __name__ == "__main__":
    with command_line(TrainJob, micro_batch_size="blocks in one forward pass, or auto") as (job, arguments):
        size = arguments.micro_batch_size
        train_model(job, arguments.threads, None if size == "auto" else int(size))
