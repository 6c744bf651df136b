"""Permission policies."""
