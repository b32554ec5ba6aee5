"""The fixed vocabularies that are stored in the database."""

from enum import StrEnum


class SourceKind(StrEnum):
    MANIFEST = "manifest"
    ARCHIVE = "archive"
    MASKS = "masks"
    MASK_TABLE = "mask-table"
    LABELS = "labels"
    PHASES = "phases"


class Task(StrEnum):
    HCC = "hcc"
    BDTT = "bdtt"


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


class Standing(StrEnum):
    CHALLENGER = "challenger"
    CHAMPION = "champion"
    RETIRED = "retired"
    DECLINED = "declined"


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    REJECTED = "rejected"
    """Its input cannot be used."""
    FAILED = "failed"
    """A fault outlasted the retries. The next run tries again."""
    QUARANTINED = "quarantined"
    OBSOLETE = "obsolete"
    """Its input changed or vanished before it was done."""
