"""Decisions that need no storage: what still holds, splits, parts, units, shards and merges."""
