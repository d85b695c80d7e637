"""Sample sizes, expected precision and simulated reports, for a survey that has not run yet."""
