"""The HTML page of a version, or of a run that the gate stopped."""
