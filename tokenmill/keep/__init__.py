"""Which rows go on to be packed, and why the others do not."""
