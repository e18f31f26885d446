"""Turning a listing's long recordings into rows of pieces. The index is where the cuts are stored."""
