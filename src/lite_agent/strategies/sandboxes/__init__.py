"""Sandboxes, and the runner that starts commands in them."""
