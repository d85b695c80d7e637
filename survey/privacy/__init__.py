"""Items, the distribution of reports, sampling and ε accounting. See docs/methods.md for proofs."""
