"""Classifiers as folders: opening one, feeding it pages, and training one from labels."""
