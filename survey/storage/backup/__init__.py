"""The backup file format, its integrity check, and copying studies between databases."""
