"""The benchmarks that produce the figures in docs/benchmarks.md. Run `make benchmarks`."""
