"""Rejects, warnings and the gate. docs/reference/checks.md describes each."""
