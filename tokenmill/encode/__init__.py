"""Documents as token ids: the reference tokenizer, a fast one that is held to it, and chat templates."""
