"""The schema, migrations and queries: all of the app's SQL. Callers open the transactions."""
