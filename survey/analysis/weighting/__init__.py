"""Grouping, filtering and weighting: which reports an estimate uses, and with what weights."""
