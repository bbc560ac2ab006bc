"""Speed and memory. docs/benchmarks.md explains each figure."""
