"""Confines workers, with one of two `mechanisms`.

Either way, a fork server with a clean environment runs no user's code. For each candidate it keeps a `room`: a `view`
of the candidate's files, and a scratch folder. Each worker that it forks enters that room, and gives up every right.

Under bubblewrap the server sees only what is `installed`, and may make `namespaces`: a room is a root of its own.
Under `landlock` a worker stays among the machine's files, and may open only those.
`seccomp` bars what either leaves open.
"""
