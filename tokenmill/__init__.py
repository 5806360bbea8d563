"""The library behind the tokenmill workflow: one sub-package a stage, each importing only the stages before it."""

__version__ = "0.1.0"


def versions(*packages: str) -> dict[str, str]:
    """Return our own version, and those of some packages that are installed."""
    from importlib.metadata import version

    return {"tokenmill": __version__} | {name: version(name) for name in packages}
