"""The fixed vocabularies that are stored in the database."""

from enum import StrEnum


class SourceKind(StrEnum):
    MANIFEST = "manifest"
    ARCHIVE = "archive"
    MASKS = "masks"
    MASK_TABLE = "mask-table"
    LABELS = "labels"
    PHASES = "phases"
    BOXES = "boxes"


class FileKind(StrEnum):
    DICOM_MASK = "dicom-mask"
    LABEL_MAP = "label-map"
    MASK_SLICE = "mask-slice"
    FAULT = "fault"


PACKED = ".zip", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".7z", ".rar"
"""The endings of files that a user must unpack."""

USED = "used"
"""The outcome of a file that is part of a stack or gives a lesion. Any other outcome is why a file is left out."""


class Level(StrEnum):
    """What a target asks about."""

    LESION = "lesion"
    STUDY = "study"


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


class ModelStatus(StrEnum):
    CHALLENGER = "challenger"
    CHAMPION = "champion"
    RETIRED = "retired"
    DECLINED = "declined"
    AWAITING = "awaiting"
    """It has passed, and waits for a person's approval."""
    WITHDRAWN = "withdrawn"
    """A person has rolled it back."""
    IMPORTED = "imported"
    """Another hospital's. It predicts beside the champion, to be measured."""


class Command(StrEnum):
    """What a run was started by. A scheduler carries on all but the last."""

    RUN = "run"
    NIGHTLY = "nightly"
    REVIEW = "review"
    OTHER = "other"


class Topic(StrEnum):
    """What a person can correct, besides the targets' labels."""

    PHASE = "phase"
    MASK = "mask"


class MaskVerdict(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"


class Answer(StrEnum):
    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    REJECTED = "rejected"
    """Its input cannot be used."""
    FAILED = "failed"
    """A fault outlasted the retries. The next run tries again."""
    QUARANTINED = "quarantined"
    CANCELLED = "cancelled"
    OBSOLETE = "obsolete"
    """Its input changed or vanished before it was done."""
