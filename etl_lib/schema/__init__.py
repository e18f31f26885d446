"""The index's own columns, the rejects and the findings, each defined once."""
