PYTHON ?= python3
CORES ?= all
BIN := .venv/bin

.PHONY: demo setup test test-slow test-slurm lint

demo: setup
	$(BIN)/snakemake --cores $(CORES) --quiet rules host progress
	@$(BIN)/python scripts/summary.py config.yaml

setup: .venv/.installed

.venv/.installed: pyproject.toml envs/requirements.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tokenmill needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	@touch $@

# The tests cover the optional parts too.
.venv/.installed-extras: .venv/.installed
	$(BIN)/python -m pip install --editable '.[iree,eval]'
	@touch $@

test: .venv/.installed-extras
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-slow: .venv/.installed-extras
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m slow

# As root, on Debian.
test-slurm: setup
	@for program in munged slurmctld slurmd sbatch ss; do PATH=$$PATH:/usr/sbin command -v $$program >/dev/null || { \
		apt-get update -q && DEBIAN_FRONTEND=noninteractive \
		apt-get install -qy --no-install-recommends munge slurmctld slurmd slurm-client iproute2; exit; }; done
	$(BIN)/pytest -m slurm tests/slurm

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/snakefmt --check Snakefile rules
	$(BIN)/mypy
