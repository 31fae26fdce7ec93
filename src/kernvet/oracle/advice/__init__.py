"""The oracle's side of `kernvet tolerance`."""
