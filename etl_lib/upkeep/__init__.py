"""What changes a dataset with no source: rollback, expiry, and bringing a version up to the current format."""
