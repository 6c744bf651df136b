"""Tokens and round trips of code mode, beside plain tool calls."""
