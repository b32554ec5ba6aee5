"""Give scores one table, and training sets and imported models rows of their own.

Each training job gets the payload and the key that a planner now gives it, so that nothing is trained again.
"""

import hashlib
import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
KIND_OF_TRAINING = {"train": "lsr", "train_cnn": "cnn", "assess_detector": "detector"}


def upgrade() -> None:
    _create_training_sets()
    # SQLite alters a table by making it anew, which the rows that refer to it would forbid.
    for table in "predictions", "findings", "decisions":
        op.execute(f"CREATE TABLE old_{table} AS SELECT * FROM {table}")
    op.drop_table("predictions")
    op.drop_table("findings")
    op.execute("DELETE FROM decisions")
    _alter_models()
    op.execute("INSERT INTO decisions SELECT * FROM old_decisions")
    _create_predictions()
    for table in "predictions", "findings", "decisions":
        op.drop_table(f"old_{table}")

    op.execute("UPDATE models SET job_id = NULL WHERE job_id IN (SELECT id FROM jobs WHERE kind = 'import')")
    op.execute("DELETE FROM jobs WHERE kind = 'import'")
    replanned = "kind IN ('predict', 'predict_cnn', 'detect', 'compare_cnn') AND state != 'done'"
    op.execute(f"DELETE FROM problems WHERE job_id IN (SELECT id FROM jobs WHERE {replanned})")
    op.execute(f"UPDATE jobs SET state = 'obsolete' WHERE {replanned}")
    op.execute("UPDATE problems SET scope = 'serving detector' WHERE scope = 'detector'")
    _Trainings(op.get_bind()).move()


def _link(table: str, column: str, target: str, nullable: bool = False) -> sa.Column[int]:
    return sa.Column(column, ID, sa.ForeignKey(f"{target}.id", name=f"fk_{table}_{column}"), nullable=nullable)


def _create_training_sets() -> None:
    op.create_table(
        "training_sets",
        sa.Column("id", ID, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_training_sets"),
        sa.UniqueConstraint("key", name="uq_training_sets_key"),
    )
    op.create_table(
        "training_samples",
        _link("training_samples", "training_set_id", "training_sets"),
        sa.Column("sample_id", ID, nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        _link("training_samples", "study_id", "studies"),
        _link("training_samples", "lesion_id", "lesions", nullable=True),
        sa.Column("group", sa.BigInteger(), nullable=False),
        sa.Column("label", sa.Boolean()),
        sa.Column("content", sa.Text(), nullable=False),
        sa.Column("inputs", sa.JSON(), nullable=False),
        sa.Column("out_of_fold", sa.Double()),
        sa.PrimaryKeyConstraint("training_set_id", "sample_id", name="pk_training_samples"),
    )


def _alter_models() -> None:
    for column in (
        sa.Column("made_at", sa.Double()),
        sa.Column("last_auc", sa.Double()),
        sa.Column("unsound", sa.Text()),
    ):
        op.add_column("models", column)
    op.execute("UPDATE models SET made_at = (SELECT finished_at FROM jobs WHERE jobs.id = job_id)")
    with op.batch_alter_table("models") as table:
        table.alter_column("job_id", nullable=True)
        table.alter_column("made_at", nullable=False)
        table.add_column(_link("models", "training_set_id", "training_sets", nullable=True))
        table.add_column(sa.Column("changed", sa.Integer(), nullable=False, server_default="0"))
    op.execute("UPDATE models SET last_auc = validation_auc, changed = corrected")


def _create_predictions() -> None:
    op.create_table(
        "predictions",
        _link("predictions", "model_id", "models"),
        sa.Column("sample_id", ID, nullable=False),
        sa.Column("inputs", sa.Text(), nullable=False),
        _link("predictions", "study_id", "studies"),
        _link("predictions", "lesion_id", "lesions", nullable=True),
        sa.Column("score", sa.Double(), nullable=False),
        sa.Column("call", sa.Boolean()),
        sa.Column("current", sa.Boolean(), nullable=False),
        sa.Column("flags", sa.Text(), nullable=False, server_default=""),
        sa.Column("boxes", sa.JSON(none_as_null=True)),
        sa.PrimaryKeyConstraint("model_id", "sample_id", "inputs", name="pk_predictions"),
    )
    op.execute(
        "INSERT INTO predictions SELECT model_id, lesion_id, inputs, study_id, lesion_id, probability, call, current, "
        "flags, NULL FROM old_predictions JOIN lesions ON lesions.id = lesion_id"
    )
    op.execute(
        "INSERT INTO predictions SELECT model_id, study_id, inputs, study_id, NULL, share, call, current, flags, "
        "detections FROM old_findings"
    )
    op.create_index("ix_predictions_current_model_id", "predictions", ["current", "model_id"])
    op.create_index("ix_predictions_study_id", "predictions", ["study_id"])


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class _Trainings:
    """Its digests are written out here as they were at this revision, whatever becomes of the planner's."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection, metadata = connection, sa.MetaData()
        metadata.reflect(connection)
        self._tables = metadata.tables
        self._contents = {job_id: digest[:12] for job_id, digest in self._rows("features", "job_id", "digest")}
        self._crops = {
            crop: payload["extraction"] for payload, crop in self._rows("jobs", "payload", "result", kind="crop")
        }

    def _rows(self, table: str, *columns: str, **where: Any) -> list[Any]:
        return list(self._connection.execute(sa.select(*self._tables[table].c[*columns]).filter_by(**where)))

    def _update(self, table: str, values: dict[str, Any], **where: Any) -> None:
        self._connection.execute(self._tables[table].update().filter_by(**where).values(values))

    def move(self) -> None:
        for number, provenance in self._rows("models", "id", "provenance"):
            provenance.pop("methods", None)
            self._update("models", {"provenance": provenance | {"method": 1}}, id=number)
        for name, kind in KIND_OF_TRAINING.items():
            for (job_id,) in sorted(self._rows("jobs", "id", kind=name), reverse=True):
                ((old,),) = self._rows("jobs", "payload", id=job_id)
                payload = {key: old[key] for key in old.keys() - {"lesions", "taught", "patients"}}
                payload |= {"kind": kind, "method": 1, "training_set": self._store(kind, old)}
                key = _digest("train", payload)  # Of two jobs on the same data, the later takes it.
                self._update(
                    "jobs",
                    {"payload": payload} | ({} if self._rows("jobs", "id", key=key) else {"key": key}),
                    id=job_id,
                )
                self._update("models", {"training_set_id": payload["training_set"]}, job_id=job_id)

    def _store(self, kind: str, old: dict[str, Any]) -> int:
        samples = list(self._scans(old) if kind == "detector" else self._lesions(old))
        key = _digest(old["task"], kind, 1, old["phases"], old["recipe"], old["settings"], [x[:5] for x in samples])
        if not self._rows("training_sets", "id", key=key):
            self._connection.execute(self._tables["training_sets"].insert().values(key=key))
            ((set_id,),) = self._rows("training_sets", "id", key=key)
            columns = "study_id", "lesion_id", "group", "label", "content", "inputs"
            rows = [
                dict(
                    zip(columns, own, strict=True),
                    training_set_id=set_id,
                    sample_id=own[1] or own[0],
                    position=position,
                )
                for position, own in enumerate(samples)
            ]
            self._connection.execute(self._tables["training_samples"].insert(), rows)
        return int(self._rows("training_sets", "id", key=key)[0][0])

    def _lesions(self, old: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
        """An input is an extraction job, a crop of one, or the key of that crop's embeddings."""
        extractions = dict(self._crops)
        if old["settings"].get("weights"):
            common = {name: old["settings"][name] for name in ("backbone", "weights", "window")}
            extractions = {_digest(1, common, crop): job_id for crop, job_id in self._crops.items()}
        for (study_id, lesion_id, _), (group, label, inputs) in zip(old["taught"], old["lesions"], strict=True):
            content = "".join(self._contents[extractions.get(each, each)] for each in inputs)
            yield study_id, lesion_id, group, label, content, inputs

    def _scans(self, old: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
        for study_id, marks, label in old["taught"]:
            ((patient_id,),) = self._rows("studies", "patient_id", id=study_id)
            ((patient_key,),) = self._rows("patients", "key", id=patient_id)
            group = int.from_bytes(hashlib.blake2b(patient_key.encode(), digest_size=6).digest())
            stack_id, pictures = (
                self._rows("markings", "stack_id", "pictures", study_id=study_id, missing=False) or [(None, None)]
            )[0]
            which = {"id": stack_id} if stack_id else {"study_id": study_id, "phase": "venous", "missing": False}
            stacks = sorted(
                self._rows("stacks", "pass_number", "id", "key", "slices", **which),
                key=lambda row: (row[0] or 0, row[1]),
            )
            yield study_id, None, group, label, _digest(marks, pictures or (stacks and stacks[0][2:])), []
