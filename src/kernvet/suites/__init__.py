"""Runs a `kv.Suite`: each config goes through the pipeline of `check`, as a problem of its own."""
