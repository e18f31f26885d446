"""A version of a dataset, written out in the layouts that other programs read. One module a layout."""
