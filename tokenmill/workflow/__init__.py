"""What the Snakefile calls. Nothing here imports torch or transformers."""
