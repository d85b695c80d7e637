"""The trustee's file: one HTML page that holds its code and key, and runs from disk."""
