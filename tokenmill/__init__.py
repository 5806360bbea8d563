"""The library behind the tokenmill workflow: one sub-package a stage, each importing only the stages before it."""

__version__ = "0.1.0"
