"""Definition, workload and solution files, as SOL-ExecBench and flashinfer-bench have them.

The judge reads `search` and what that imports, which need no torch.
"""
