"""What is judged. Each format of a problem has one `Source`: files, suites, definitions and calls."""
