"""Load stored reports, and compute the result tables that each role can see."""
