"""Benchmarks. `make bench` runs them, and docs/performance.md has their figures."""
