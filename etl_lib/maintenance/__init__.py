"""What changes a dataset with no source: exclusion, rollback and expiry."""
