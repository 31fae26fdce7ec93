"""The reference's side of calls that the worker replays from graphs."""
