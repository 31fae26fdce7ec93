"""Writes, reads and compares records, without torch. docs/reference/json.md defines the format."""
