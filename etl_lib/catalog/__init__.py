"""A dataset in storage: its versions, their parts and shards, and the commit. docs/format.md describes the files."""
