"""Logistic regression of a protected outcome, from the counts of a trustee."""
