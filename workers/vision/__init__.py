"""Neural networks. Only the modules here import torch, and `catalogue` does not."""
