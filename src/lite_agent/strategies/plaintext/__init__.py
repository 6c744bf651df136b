"""Reads what a model writes as plain text, for the codecs and the in-process provider. No I/O."""
