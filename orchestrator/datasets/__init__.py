"""What models learn from and score: targets, samples, splits and results."""
