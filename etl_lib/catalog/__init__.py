"""A dataset in storage: its versions, their parts and shards, and the commit. See docs/reference/format.md."""
