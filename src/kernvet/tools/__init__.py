"""The other questions: audit, bench, doctor and tolerance."""
