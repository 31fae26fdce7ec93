"""What "equal" means for an output, and the account of a mismatch."""
