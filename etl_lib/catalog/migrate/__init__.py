"""What earlier releases stored, in today's terms."""
