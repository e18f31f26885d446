"""The same rows in other files: joining small ones, and bringing a version up to the current format."""
