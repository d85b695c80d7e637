"""Point estimates, differences and crosstabs from noisy reports."""
