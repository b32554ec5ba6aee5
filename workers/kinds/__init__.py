"""The kinds of job. Each is a module here with `run(site, job) -> Store`, and a line in `QUEUES`."""

QUEUES = {"extract": "cpu", "train": "cpu", "predict": "cpu"}
