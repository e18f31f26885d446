"""The listener on long recordings: where each word is spoken, and where to cut. See docs/reference/recordings.md."""
