"""Processes, transport and devices: what the three roles run on."""
