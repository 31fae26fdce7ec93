"""Confines workers, in two layers.

bubblewrap starts a fork server that has no network, and sees only what is `installed`. It runs no user's code, and so
may keep the right to make namespaces. For each candidate it builds a `room`: a root that adds the candidate's files and
a scratch folder. Each worker that it forks moves into a `cell` in that room, and gives up every right.
"""
