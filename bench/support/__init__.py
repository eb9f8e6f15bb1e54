"""What the benchmarks share: their sizes and data, ways to measure, and the table's rows."""
