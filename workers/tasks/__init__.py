"""The kinds of job. Each is a module here with `run(site, job) -> ResultWriter`, and a name in `QUEUES`."""

INTAKE = "fetch", "index", "assemble", "survey", "segment", "extract"
TRAINING = "train_cnn", "train_detector", "compare_cnn"
INFERENCE = "embed", "predict_cnn", "detect"
"""The kinds that a training gives way to."""

QUEUES = {
    **dict.fromkeys(
        (*INTAKE, "train", "predict", "crop", "slices", "assess_detector", "compare", "reextract", "send"), "cpu"
    ),
    **dict.fromkeys(("weights", *TRAINING, *INFERENCE), "gpu"),
}
