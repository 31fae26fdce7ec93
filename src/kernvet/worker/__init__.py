"""The process that runs a candidate. It never sees an expected value, and only raw bytes and JSON leave it."""
