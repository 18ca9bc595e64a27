"""Other programs, and the loops that a user would write, each at its best set-up."""
