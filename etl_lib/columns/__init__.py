"""Columns of the index that are computed from others, and kept while their inputs stay the same."""
