"""What the tests, benchmarks and examples share: a binding of the library, and plain launches."""
