"""`hepaflow compare`."""
