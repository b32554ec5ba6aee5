"""The kinds of job. Each is a module here with `run(site, job) -> Store`, and a name in `QUEUES`."""

QUEUES = {
    **dict.fromkeys(("index", "assemble", "survey", "segment", "extract", "crop", "train", "predict"), "cpu"),
    **dict.fromkeys(("weights", "embed", "train_cnn", "predict_cnn"), "gpu"),
}

INFERENCE = "embed", "predict_cnn"
"""The kinds that a long training gives way to."""
