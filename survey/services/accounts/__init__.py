"""Accounts, survey memberships and revoked access."""
