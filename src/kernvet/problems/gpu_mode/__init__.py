"""gpu-mode's task folders: a `task.yml`, a `reference.py`, and submissions that define `custom_kernel`.

The judge reads `manifest`, which needs no torch.
"""
