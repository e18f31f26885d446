"""A build: its steps, how they find what changed, their planning, and what they run on."""
