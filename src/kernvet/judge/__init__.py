"""Plans and records. It runs no model, and imports no torch."""
