"""Write one shard's signatures."""

from tokenmill.dedup.job import SignJob
from tokenmill.dedup.sign import sign_shard
from tokenmill.job import command_line

if __name__ == "__main__":
    with command_line(SignJob) as (job, _):
        sign_shard(job)
