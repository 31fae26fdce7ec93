"""What is judged: the suite, and the files that it is read from."""
