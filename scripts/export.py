"""Write a checkpoint as a transformers folder."""

from tokenmill.export.folder import export_model
from tokenmill.export.job import ExportJob
from tokenmill.job import command_line

if __name__ == "__main__":
    with command_line(ExportJob) as (job, arguments):
        export_model(job, arguments.threads)
