"""Validate and store incoming reports, then compact them into sorted batches."""
