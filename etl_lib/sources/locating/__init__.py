"""Finding the audio file that each row of a list names."""
