"""A run's scores, from its records: pass@k, fast_p, and what KernelBench's own rule would have accepted."""
