"""Training a litgpt model on a packed dataset."""
