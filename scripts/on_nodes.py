"""Run a training command on each node of the SLURM job that this is in."""

import argparse
import sys

from tokenmill.progress import show_on_console
from tokenmill.train.slurm import run_on_nodes

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int)
    parser.add_argument("threads", type=int)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    show_on_console("slurm")
    sys.exit(run_on_nodes(arguments.command, arguments.nodes, arguments.threads))
