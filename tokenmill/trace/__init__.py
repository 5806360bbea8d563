"""`tokenmill trace`: between training steps, blocks and source rows, by the records beside the chunks."""
