"""Speed, memory and quality beside peers: `python -m benchmarks`. See docs/benchmarks.md."""
