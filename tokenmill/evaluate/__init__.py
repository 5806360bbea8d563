"""Measuring exported models: bits per byte on a source, and tasks of lm-evaluation-harness."""
