"""Sparse logistic regression and the statistics that judge it."""
