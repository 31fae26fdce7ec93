"""Collects each module-level `kv.Suite` under pytest."""
