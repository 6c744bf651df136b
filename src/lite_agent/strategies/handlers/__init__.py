"""Ways to put a question to a person."""
