"""`kv.Judge`: a warm judge for training loops and agents."""
