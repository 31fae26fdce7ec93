"""Many candidates at once: a pool hands tasks to an executor's jobs, each of which has a session of its own."""
