"""Definition, workload and solution files, as SOL-ExecBench and flashinfer-bench have them.

The judge reads `found` and what that imports, which need no torch. `loading` is for oracle and worker, and `candidates`
for a worker alone.
"""
