"""Select, tokenize and pack one shard."""

from tokenmill.job import command_line
from tokenmill.pack.job import PackJob
from tokenmill.pack.shard import pack_shard

if __name__ == "__main__":
    with command_line(PackJob) as (job, _):
        pack_shard(job)
