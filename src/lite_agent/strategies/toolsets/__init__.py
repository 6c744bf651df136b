"""Toolsets that combine, filter, rename and search other tools."""
