"""The survey definition, as validated pydantic models."""
