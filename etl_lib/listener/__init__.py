"""The listener: a small CTC model that tells whether a transcript fits its audio. It knows nothing of datasets."""
