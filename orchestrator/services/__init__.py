"""What runs until it is stopped, and what looks after it."""
