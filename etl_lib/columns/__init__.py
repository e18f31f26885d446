"""The index's computed columns: the mechanism, a module for each function, and the index that holds the results."""
