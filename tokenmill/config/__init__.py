"""The config file: its typed model, and every check that needs no data."""
