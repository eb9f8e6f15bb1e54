"""The tests, by area. What several areas share, the benchmarks too, is in `support`."""
