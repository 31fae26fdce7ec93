"""From a failing config to the simplest that fails. Blame walks a space by the same steps."""
