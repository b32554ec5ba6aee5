"""Thin Celery tasks, and the science that they call."""
