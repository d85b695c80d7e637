"""Question types and the survey model. All validation of a survey is in this package."""
