"""A coding agent with batteries included."""
