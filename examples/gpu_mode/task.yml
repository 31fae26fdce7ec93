files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: task.py, source: task.py}
  - {name: reference.py, source: reference.py}

lang: py
description: The Euclidean length of each row of a matrix.

tests:
  - {rows: 5, cols: 100, seed: 11}
  - {rows: 8, cols: 256, seed: 12}

benchmarks:
  - {rows: 4096, cols: 4096, seed: 13}
