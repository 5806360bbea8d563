"""Train a model."""

from tokenmill.config.training import Execution
from tokenmill.job import command_line
from tokenmill.train.job import TrainJob
from tokenmill.train.loop import train_model

if __name__ == "__main__":
    with command_line(TrainJob, execution="devices, micro_batch_size and the like, as JSON") as (job, arguments):
        train_model(job, arguments.threads, Execution.model_validate_json(arguments.execution))
