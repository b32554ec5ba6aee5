"""The schema. A change here needs a migration in `db/migrations/versions`, and `db.schema.REVISION` moved to it."""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
    }
)

# SQLite numbers rows by itself only for the type INTEGER, which has 64 bits there.
Id = BigInteger().with_variant(Integer, "sqlite")


def _id() -> Column[int]:
    return Column("id", Id, primary_key=True)


def _link(name: str, table: str, nullable: bool = False, **options: Any) -> Column[int]:
    return Column(name, Id, ForeignKey(f"{table}.id"), nullable=nullable, **options)


def _needed(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _missing() -> Column[bool]:
    """What vanishes from a source is marked, never deleted."""
    return _needed("missing", Boolean, default=False)


settings = Table("settings", metadata, Column("name", Text, primary_key=True), Column("value", JSON))

# An archive, a manifest, a mask folder or a sheet. Its files are stored relative to `root`.
sources = Table(
    "sources",
    metadata,
    _id(),
    _needed("kind", Text),
    _needed("path", Text),
    _needed("root", Text),
    _needed("given_at", Double),
    _missing(),
    UniqueConstraint("kind", "path"),
)

# `signature` sums the names, sizes and times of a folder's files, so that an unchanged one costs one comparison.
folders = Table(
    "folders",
    metadata,
    _id(),
    _link("source_id", "sources"),
    _needed("path", Text),
    Column("signature", Text),
    _needed("files", Integer, default=0),
    UniqueConstraint("source_id", "path"),
)

# What the DICOM files of a series share, stored once. `changes` counts changes to its files that await sorting.
headers = Table(
    "headers",
    metadata,
    _id(),
    _needed("key", Text, unique=True),
    _link("source_id", "sources"),
    _needed("study_key", Text, index=True),
    _needed("fields", JSON),
    _needed("changes", Integer, default=0),
    _needed("changes_sorted", Integer, default=0),
)

# `stamp` is the size and time at which `record` was read. `outcome` says how the file is used, or why not. Only the
# few files that every run looks at have a `kind`.
files = Table(
    "files",
    metadata,
    _id(),
    _link("folder_id", "folders"),
    _needed("name", Text),
    _needed("stamp", Text),
    _link("header_id", "headers", nullable=True, index=True),
    Column("record", JSON),
    _needed("outcome", Text),
    Column("kind", Text),
    _missing(),
    UniqueConstraint("folder_id", "name"),
    Index(None, "kind", sqlite_where=text("kind IS NOT NULL"), postgresql_where=text("kind IS NOT NULL")),
)

# In these three tables `code` is the user's identifier. Everything else refers to them by `id`.
patients = Table("patients", metadata, _id(), _needed("key", Text, unique=True), _needed("code", Text))

studies = Table(
    "studies",
    metadata,
    _id(),
    _needed("key", Text, unique=True),
    _link("patient_id", "patients", index=True),
    _needed("code", Text),
    Column("accession", Text),
    Column("date", Text),
    Column("sex", Text),
    Column("scanner", Text),
    Column("protocol", Text, index=True),
    Column("clinical", JSON(none_as_null=True)),
)

# `place` is the stack that it was last outlined on, and its box there. Once its study has other lesions and not
# this one, it also has the last review that it was `lost_after`.
# `verdict` is a person's, on the masks that `verdict_on` is a digest of.
lesions = Table(
    "lesions",
    metadata,
    _id(),
    _link("study_id", "studies"),
    _needed("code", Text),
    _needed("automatic", Boolean, default=False),
    Column("verdict", Text),
    Column("verdict_on", Text),
    Column("place", JSON(none_as_null=True)),
    UniqueConstraint("study_id", "code"),
)

# `location` says how to read the voxels. `content` changes whenever they may have. Those of an archive have `facts`.
# `reading` is what its pixels add to its header: a `phase` with its `evidence`, or that it is an `early` arterial pass.
stacks = Table(
    "stacks",
    metadata,
    _id(),
    _link("study_id", "studies"),
    _needed("key", Text),
    _link("source_id", "sources"),
    _needed("location", JSON),
    _needed("content", Text),
    _needed("phase", Text),
    Column("evidence", Text),
    Column("series_uid", Text),
    Column("acquisition", Id),
    Column("description", Text),
    Column("slices", Integer),
    Column("thickness", Double),
    Column("pass_number", Integer),
    Column("facts", JSON(none_as_null=True)),
    Column("reading", JSON(none_as_null=True)),
    _missing(),
    UniqueConstraint("study_id", "key"),
)

# A lesion in one stack. With `drawn_on_id` the mask belongs to that other stack, and is carried over.
outlines = Table(
    "outlines",
    metadata,
    _id(),
    _link("lesion_id", "lesions"),
    _link("stack_id", "stacks"),
    _link("source_id", "sources", nullable=True),
    _needed("location", JSON),
    _needed("content", Text),
    _link("drawn_on_id", "stacks", nullable=True),
    _link("job_id", "jobs", nullable=True, index=True),
    _missing(),
    UniqueConstraint("lesion_id", "stack_id"),
)

phase_rules = Table("phase_rules", metadata, _id(), _needed("key", Text, unique=True), _needed("phase", Text))

# An empty `lesion_code` labels the study. `origin` names the sheet and the identifier that the label came by.
labels = Table(
    "labels",
    metadata,
    _id(),
    _link("study_id", "studies"),
    _needed("lesion_code", Text),
    _needed("task", Text),
    _needed("value", Boolean),
    _needed("origin", Text),
    UniqueConstraint("study_id", "lesion_code", "task"),
)

splits = Table("splits", metadata, _link("patient_id", "patients", primary_key=True), _needed("split", Text))

# Times are seconds on the database's clock. The lowest `priority` goes first. `reason` is why an attempt last failed.
jobs = Table(
    "jobs",
    metadata,
    _id(),
    _needed("key", Text, unique=True),
    _needed("kind", Text),
    _needed("queue", Text),
    _needed("payload", JSON),
    _needed("state", Text),
    _needed("attempts", Integer, default=0),
    _needed("faults", Integer, default=0),
    _needed("crashes", Integer, default=0),
    _needed("not_before", Double, default=0),
    _needed("published_at", Double, default=0),
    Column("worker", Text),
    Column("lease_until", Double),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("result", JSON),
    _needed("priority", Integer, server_default="9"),
    Column("reason", Text),
    Index(None, "state", "queue", "priority", "id"),
)

nodes = Table(
    "nodes",
    metadata,
    Column("name", Text, primary_key=True),
    _needed("role", Text),
    _needed("slots", Integer),
    _needed("standby", Boolean),
    _needed("seen_at", Double),
    Column("fault", Text),
    Column("fault_at", Double),
)

# A command that starts jobs. `orders` has what another process needs to carry it on. `night` is a local date.
runs = Table(
    "runs",
    metadata,
    _id(),
    _needed("command", Text),
    Column("night", Text, unique=True),
    _needed("orders", JSON),
    _needed("state", Text),
    Column("owner", Text),
    _needed("lease_until", Double),
    _needed("crashes", Integer, default=0),
    _needed("started_at", Double),
    Column("finished_at", Double),
    Column("summary", Text),
)

# Extraction settings. `names` is filled by the first extraction, since pyradiomics as the engine cannot say before.
recipes = Table(
    "recipes",
    metadata,
    _id(),
    _needed("digest", Text, unique=True),
    _needed("engine", Text),
    _needed("method_version", Integer),
    _needed("params", JSON),
    Column("names", JSON(none_as_null=True)),
)

# `vector` is little-endian doubles in the order of the recipe's names. `carried` is a registration's shift and fit.
features = Table(
    "features",
    metadata,
    _link("job_id", "jobs", primary_key=True),
    _link("recipe_id", "recipes"),
    _needed("digest", Text),
    Column("carried", JSON(none_as_null=True)),
    _needed("vector", LargeBinary),
)

# `key` is a digest of the crop, the backbone's weights and the window. `vectors` is (7, width) little-endian halves.
embeddings = Table("embeddings", metadata, Column("key", Text, primary_key=True), _needed("vectors", LargeBinary))

# `key` is a digest of all that decides what a training learns.
training_sets = Table("training_sets", metadata, _id(), _needed("key", Text, unique=True))

# `group` and `content` are digests of the patient's id and of the images. `inputs` is what the job reads in each phase.
training_samples = Table(
    "training_samples",
    metadata,
    _link("training_set_id", "training_sets", primary_key=True),
    Column("sample_id", Id, primary_key=True),
    _needed("position", Integer),
    _link("study_id", "studies"),
    _link("lesion_id", "lesions", nullable=True),
    _needed("group", BigInteger),
    Column("label", Boolean),
    _needed("content", Text),
    _needed("inputs", JSON),
    Column("out_of_fold", Double),
)

# A model's id is its version, and `task` names its target. An imported one has no job and no training set.
# `artifact` names its file in the store. `settings` says how its inputs are prepared. `figures` are from its folds.
# `validated`, `validation_auc` and `unsound` (why it may not serve) are today's. `last_auc` is the last one measured.
# `changed` counts its training samples that are no longer as it learned them, and `corrected` those with another label.
models = Table(
    "models",
    metadata,
    _id(),
    _link("job_id", "jobs", nullable=True, unique=True),
    _link("training_set_id", "training_sets", nullable=True),
    _needed("made_at", Double),
    _needed("task", Text),
    _needed("kind", Text),
    _needed("phases", Text),
    _link("recipe_id", "recipes", nullable=True),
    _needed("artifact", Text),
    _needed("settings", JSON),
    _needed("patients", Integer),
    Column("kept", Integer),
    Column("cv_auc", Double),
    _needed("figures", JSON),
    _needed("standing", Text),
    _needed("validated", Boolean, default=False),
    Column("decision", Text),
    _needed("provenance", JSON, server_default="{}"),
    Column("validation_auc", Double),
    Column("last_auc", Double),
    Column("unsound", Text),
    _needed("corrected", Integer, server_default="0"),
    _needed("changed", Integer, server_default="0"),
)

# How a model came by a standing. With no `who`, the promotion rule decided, on those `figures`.
decisions = Table(
    "decisions",
    metadata,
    _id(),
    _link("model_id", "models", index=True),
    _link("run_id", "runs", nullable=True),
    _needed("made_at", Double),
    _needed("standing", Text),
    Column("who", Text),
    _needed("reason", Text),
    _needed("figures", JSON),
)

# The score of a lesion, or of a study if `lesion_id` is null. `sample_id` is the one or the other. `inputs` names what
# it was made from. A `current` one is from the model that serves, on today's inputs. `boxes` are a detector's.
predictions = Table(
    "predictions",
    metadata,
    _link("model_id", "models", primary_key=True),
    Column("sample_id", Id, primary_key=True),
    Column("inputs", Text, primary_key=True),
    _link("study_id", "studies", index=True),
    _link("lesion_id", "lesions", nullable=True),
    _needed("score", Double),
    Column("call", Boolean),
    _needed("current", Boolean, default=False),
    _needed("flags", Text, server_default=""),
    Column("boxes", JSON(none_as_null=True)),
    Index(None, "current", "model_id"),
)

# A study's dilated ducts, on a stack or on exported `pictures`. `marks` is a `workers.imaging.boxes.Marks`.
markings = Table(
    "markings",
    metadata,
    _id(),
    _link("study_id", "studies", unique=True),
    _link("stack_id", "stacks", nullable=True),
    _needed("pictures", JSON),
    _needed("marks", JSON),
    _needed("has_ducts", Boolean),
    _missing(),
)

# Each step replaces the problems in its own `scope`. `subject` uses our ids only; `file` may name a patient.
problems = Table(
    "problems",
    metadata,
    _id(),
    _needed("scope", Text, index=True),
    _needed("subject", Text),
    _needed("code", Text),
    _needed("reason", Text),
    _needed("remedy", Text),
    _link("study_id", "studies", nullable=True, index=True),
    _link("lesion_id", "lesions", nullable=True),
    _link("job_id", "jobs", nullable=True),
    Column("file", Text),
)

# `secret` is a salt and the password's scrypt hash.
accounts = Table("accounts", metadata, Column("name", Text, primary_key=True), _needed("secret", Text))

# A log of people's corrections. The latest for a topic and key holds, and one with no value takes the last back.
reviews = Table(
    "reviews",
    metadata,
    _id(),
    _needed("made_at", Double),
    _needed("who", Text),
    _needed("topic", Text),
    _needed("key", Text),
    Column("value", Text),
    _needed("subject", Text),
    _link("study_id", "studies", nullable=True),
)
