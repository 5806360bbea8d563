"""A checkpoint as a transformers folder that computes the same logits."""
