"""The doors for Python: `kv.verify`, `kv.assert_close` and `kv.Judge`."""
