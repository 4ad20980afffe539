"""Benchmarks. Each measures beside a peer in the same run, and prints a table for docs/performance.md."""
