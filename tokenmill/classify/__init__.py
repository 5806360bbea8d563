"""`tokenmill classify`: a classifier's verdict on a few texts, with no config."""
