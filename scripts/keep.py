"""Write one shard's kept rows."""

from tokenmill.job import command_line
from tokenmill.keep.job import KeepJob
from tokenmill.keep.kept import keep_shard

if __name__ == "__main__":
    with command_line(KeepJob) as (job, _):
        keep_shard(job)
