"""Other people's systems, each in a module of its own and behind an extra of its name."""
