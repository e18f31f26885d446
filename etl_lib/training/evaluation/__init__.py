"""Error rates, and which of two models is the better."""
