"""Holds the built-in model: its network, how it is trained and stored, and how it transcribes."""
