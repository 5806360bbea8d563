"""Print what a finished run made: `python scripts/summary.py config.yaml`."""

import argparse
from pathlib import Path

from tokenmill.config.load import load, read
from tokenmill.job import plain_errors
from tokenmill.workflow.plan import make_plan
from tokenmill.workflow.steps import Steps
from tokenmill.workflow.summary import summarise

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    path = parser.parse_args().config
    with plain_errors():
        print("", *summarise(Steps(make_plan(*load([path], read(path))))), sep="\n")
