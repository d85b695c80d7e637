"""Application operations on studies, accounts and results, shared by pages and commands."""
