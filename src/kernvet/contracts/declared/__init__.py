"""The contracts that users declare. A new one is a file with a `Contract` and its `Terms`, and a public name."""
