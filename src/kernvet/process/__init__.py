"""Child processes: fork servers, channels and the sandbox."""
