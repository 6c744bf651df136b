"""lite-agent beside bare loops and other frameworks. See docs/benchmarks.md."""
