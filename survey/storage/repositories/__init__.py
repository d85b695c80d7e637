"""SQL queries, with one module for each table. Each function runs in its caller's transaction."""
