"""Each kind of job with its payload and its result, for the planner and the worker alike. Its code is a module here."""

from typing import Any, NotRequired, TypedDict

from hepaflow.workers.runtime.registry import Task

Artifact = str
"""The name of a file in the store."""


class Fetch(TypedDict):
    pacs: str
    study: str


class Index(TypedDict):
    """Each of the `folders` is its id, its path, and its files' names and stamps."""

    source: int
    masks: bool
    folders: list[tuple[int, str, list[tuple[str, str]]]]


class Assemble(TypedDict):
    source: int
    studies: list[str]


class Survey(TypedDict):
    """The regions of organs are stored only for the named `segments`, or with `organs`."""

    source: int
    path: str
    segments: list[str]
    organs: bool


class MaskContents(TypedDict, total=False):
    """Either a `fault` (code, reason and remedy) or the rest. It `is_own` if hepaflow wrote it as it is."""

    fault: list[str]
    is_own: bool
    segments: list[dict[str, Any]]
    grid: dict[str, Any] | None
    references: dict[str, Any]


class Segment(TypedDict):
    stack: int


class ReadPhases(TypedDict):
    """One stack of each of a study's passes, with its time of day."""

    stacks: list[tuple[int, float | None]]


class FindLesions(TypedDict):
    """The first of the `stacks` that shows the whole liver is segmented, together with the `arterial` one."""

    stacks: list[int]
    arterial: int | None
    weights: Artifact


class FindLiver(Segment):
    weights: Artifact


class Segmentation(TypedDict):
    """Each lesion is a stored region, with the `stack` that it is on if that is not the job's.

    The built-in segmenter adds the `liver`'s artifact, and the content of the stack that it is `liver_in`. If it
    could not use the arterial pass, `arterial_fault` says why. A command's mask `has_liver` if 1 is the liver and 2 the
    lesions. `only_ones` is its volume in mm³ if it holds 1 alone.
    """

    lesions: list[dict[str, Any]]
    liver: NotRequired[Artifact]
    liver_in: NotRequired[str]
    arterial_fault: NotRequired[str]
    has_liver: NotRequired[bool]
    only_ones: NotRequired[float]


class Extract(TypedDict):
    """With `like`, it measures that other extraction's outline. The result is the stack's largest spacing."""

    recipe: int
    thickest: float
    like: NotRequired[int]


class Train(TypedDict):
    """`task` names the target, and `kind` the kind of model, whose version is `method`."""

    task: str
    kind: str
    method: int
    phases: list[str]
    recipe: int | None
    settings: dict[str, Any]
    sensitivity: float | None
    training_set: int


class Predict(TypedDict):
    """Each of the `samples` is its study, its lesion or None, the name of its inputs, and its input in each phase."""

    model: int
    samples: list[tuple[int, int | None, str, list[Any]]]


class Crop(TypedDict):
    extraction: int
    cube: bool


class Embed(TypedDict):
    """`crops` are by the keys that their embeddings get."""

    backbone: str
    weights: Artifact
    window: tuple[float, float]
    crops: dict[str, Artifact]


class Weights(TypedDict):
    backbone: str
    folder: str | None


class Slices(TypedDict):
    """With a `liver`, all that is not in or around it is blanked."""

    stack: int | None
    pictures: list[Any]
    marks: Any
    window: Any
    liver: NotRequired[Artifact]


class FitDetector(TypedDict):
    """Each study is the result of its `slices` job, and whether it is `complete`."""

    taught: list[dict[str, Any]]
    held_out: list[dict[str, Any]]
    settings: dict[str, Any]


class AssessDetector(Train):
    """`last` is the job that fitted on all studies. Each of the `folds` is a job, with the studies that it held out."""

    last: int
    folds: list[tuple[int, list[dict[str, Any]]]]


class Compare(TypedDict):
    samples: Artifact
    columns: list[int]
    as_length: bool
    selector: str
    classifiers: list[str]
    fold: int


class Send(TypedDict):
    pacs: str
    results: dict[str, Any]


FETCH = Task[Fetch, int]("fetch", "Fetching studies", role="intake")
INDEX = Task[Index, None]("index", "Reading headers", role="intake")
ASSEMBLE = Task[Assemble, None]("assemble", "Sorting slices into stacks", role="intake")
SURVEY = Task[Survey, MaskContents]("survey", "Reading masks", role="intake")
SEGMENT = Task[Segment, Segmentation]("segment", "Segmenting", role="intake")
READ_PHASES = Task[ReadPhases, list[dict[str, Any]]]("read_phases", "Reading phases from the pixels", role="intake")
FIND_LESIONS = Task[FindLesions, Segmentation]("find_lesions", "Finding livers and lesions", "gpu", "intake")
FIND_LIVER = Task[FindLiver, Artifact]("find_liver", "Finding livers", "gpu")
EXTRACT = Task[Extract, float]("extract", "Extracting features", role="intake")
TRAIN = Task[Train, None]("train", "Training the LSR")
PREDICT = Task[Predict, None]("predict", "Predicting with the LSR")
WEIGHTS = Task[Weights, Artifact]("weights", "Fetching weights", "gpu")
CROP = Task[Crop, Artifact]("crop", "Cropping lesions")
EMBED = Task[Embed, None]("embed", "Embedding crops", "gpu", "inference")
TRAIN_CNN = Task[Train, None]("train_cnn", "Training the CNN", "gpu", "training")
PREDICT_CNN = Task[Predict, None]("predict_cnn", "Predicting with the CNN", "gpu", "inference")
SLICES = Task[Slices, dict[str, Any]]("slices", "Preparing slices")
TRAIN_DETECTOR = Task[FitDetector, Any]("train_detector", "Training the detector", "gpu", "training")
ASSESS_DETECTOR = Task[AssessDetector, None]("assess_detector", "Assessing the detector")
DETECT = Task[Predict, None]("detect", "Looking for ducts", "gpu", "inference")
COMPARE = Task[Compare, dict[str, Any]]("compare", "Comparing")
COMPARE_CNN = Task[Train, list[float]]("compare_cnn", "Training a CNN in folds", "gpu", "training")
REEXTRACT = Task[Extract, float]("reextract", "Extracting with another wavelet")
SEND = Task[Send, int]("send", "Sending")
