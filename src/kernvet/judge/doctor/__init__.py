"""Finds what this machine can judge, by trying it; and for the rest, why not and what to do."""
