"""Shared code of the researcher app: authorization, forms, errors and query parameters."""
