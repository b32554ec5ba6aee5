"""The Celery app, the worker, and its watchdog."""
