"""Holds the training job, its stored models, and the launchers that start it. See docs/reference/training.md."""
