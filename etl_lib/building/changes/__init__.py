"""A source set against the current version: what a run would have to do. Nothing here writes to the dataset."""
