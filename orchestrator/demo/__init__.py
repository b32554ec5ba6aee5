"""`hepaflow demo`."""
