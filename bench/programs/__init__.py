"""The programs that the benchmarks and the tests run bare and under `spillway exec`."""
