"""What the tests of several areas share. The benchmarks use `c_api`, `cases` and `plain` too."""
