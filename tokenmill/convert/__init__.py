"""Between transformers' and litgpt's forms of a model: the way in for `init_from`, and the parts of the way out."""
