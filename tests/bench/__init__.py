"""Benchmarks, each a ratio to a peer that is timed in the same run. Run by `./dev bench`."""
