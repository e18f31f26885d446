"""A corpus's own splits: their names, and the lists that give them."""
