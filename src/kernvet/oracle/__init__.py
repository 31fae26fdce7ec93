"""The process that runs the problem: its inputs, its reference, the envelope and the contracts."""
