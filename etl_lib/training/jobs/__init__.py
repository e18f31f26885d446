"""Decides whether to train, and starts and watches the job."""
