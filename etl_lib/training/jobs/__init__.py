"""Deciding to train, and starting and watching the job."""
