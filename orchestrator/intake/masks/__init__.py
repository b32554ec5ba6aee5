"""From masks and boxes to lesions and annotations."""
