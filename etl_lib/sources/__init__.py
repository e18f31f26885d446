"""Reading a corpus as it lies: the tree of its files and its transcripts, and no audio."""
