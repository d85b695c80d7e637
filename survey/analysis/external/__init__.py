"""Designs and estimates for randomized-response data that was collected with other tools."""
