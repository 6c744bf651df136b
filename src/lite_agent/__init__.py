"""A small, pluggable agent kernel."""
