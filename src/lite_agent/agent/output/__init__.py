"""Structured output: the choices that a model has, how it is asked, and how it is read."""
