"""Check a dataset's fast tokenizer and its chat template."""

from pydantic import TypeAdapter

from tokenmill.encode.job import EncodingJob
from tokenmill.encode.prepare import prepare_encoding
from tokenmill.job import command_line
from tokenmill.read.sample import Sample

if __name__ == "__main__":
    with command_line(EncodingJob, documents="where to find those of each source, as JSON") as (job, arguments):
        prepare_encoding(job, TypeAdapter(dict[str, Sample]).validate_json(arguments.documents))
