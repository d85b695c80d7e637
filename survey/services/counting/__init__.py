"""Counting with a trustee: the site writes a request file, and reads the trustee's response file.

The trustee's side is JavaScript alone, in static/trustee. docs/trustee.md describes the protocol.
"""
