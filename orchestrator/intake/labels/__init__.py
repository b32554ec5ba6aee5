"""From label sheets to labels."""
