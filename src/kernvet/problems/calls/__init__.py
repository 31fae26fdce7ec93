"""One call in the caller's own process, as a problem. It has no `get_inputs`, so its values must say what may vary."""
