"""Other inputs for the same problem, and what says which of them are fair."""
