"""Measures error rates, and tells which of two models is the better."""
