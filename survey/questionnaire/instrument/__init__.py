"""Compile a survey into variables, items and a design, and encode reports under that design."""
