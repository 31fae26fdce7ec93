"""`kernvet serve`: a pool of jobs behind HTTP. It needs the extra `serve`."""
