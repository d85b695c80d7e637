"""Confidence intervals: exact ones for shares of everyone, and score intervals for the rest."""
