"""Code that is specific to SQLite or to PostgreSQL."""
