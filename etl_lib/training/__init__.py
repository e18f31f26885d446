"""Holds the training job, its stored models, and the launchers that start it. docs/training.md describes them."""
