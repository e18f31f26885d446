"""Records of any columns, text sequences, and the layouts that other programs read. See docs/reference/toolkit.md."""
