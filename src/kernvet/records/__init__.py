"""Writes, reads and compares records, without torch. docs/records.md defines the format."""
