"""Finds out what a live endpoint supports, by trying it."""
