"""`tokenmill generate`: trying a model from the shell."""
