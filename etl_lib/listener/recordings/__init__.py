"""The listener on long recordings: where each word is spoken, and where to cut. docs/recordings.md gives the method."""
