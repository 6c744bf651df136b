"""Sessions on Temporal workers that are killed at random: `python -m benchmarks.fleet`."""
