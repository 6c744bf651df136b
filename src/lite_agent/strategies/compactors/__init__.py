"""Ways to make a history smaller, and what they share."""
