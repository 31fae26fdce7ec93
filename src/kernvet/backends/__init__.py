"""Devices, and one Backend for each kernel language."""
