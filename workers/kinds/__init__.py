"""The kinds of job. Each is a module here with `run(site, job) -> Store`, and a line in `QUEUES`."""

QUEUES = dict.fromkeys(("index", "assemble", "survey", "segment", "extract", "train", "predict"), "cpu")
