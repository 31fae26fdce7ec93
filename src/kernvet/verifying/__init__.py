"""The door for a function call: `kv.verify` and `kv.assert_close`, which judge in the caller's own process."""
