"""`pytest --kernvet`: judges the comparisons of a test that does not know of kernvet."""
