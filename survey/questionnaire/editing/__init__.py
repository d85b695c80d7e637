"""Edit operations on surveys, and the rules on what can change after a survey opens."""
