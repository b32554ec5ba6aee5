"""The kinds of job. Each is a module here with `run(site, job) -> Store`, and a name in `QUEUES`."""

TRAINING = "train_cnn", "train_detector"
INFERENCE = "embed", "predict_cnn", "detect"
"""The kinds that a training gives way to."""

QUEUES = {
    **dict.fromkeys(("index", "assemble", "survey", "segment", "extract", "train", "predict"), "cpu"),
    **dict.fromkeys(("crop", "slices", "assess_detector"), "cpu"),
    **dict.fromkeys(("weights", *TRAINING, *INFERENCE), "gpu"),
}
