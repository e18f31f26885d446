"""Rejects, warnings and the gate. docs/checks.md describes each."""
