"""Write a dataset's indexes and accounts."""

from tokenmill.job import command_line
from tokenmill.keep.provenance import Provenance
from tokenmill.pack.index import write_index
from tokenmill.pack.job import IndexJob

if __name__ == "__main__":
    with command_line(IndexJob, made_from="the provenance to record, as JSON") as (job, arguments):
        write_index(job, Provenance.model_validate_json(arguments.made_from))
