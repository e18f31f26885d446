"""The forget command: finding what was asked for, and erasing it from every file."""
