"""Add the decisions on models, what each model was made from, and the flags on predictions."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.add_column("models", sa.Column("provenance", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("models", sa.Column("validation_auc", sa.Double()))
    op.add_column("models", sa.Column("corrected", sa.Integer(), nullable=False, server_default="0"))
    for table in "predictions", "findings":
        op.add_column(table, sa.Column("flags", sa.Text(), nullable=False, server_default=""))
    op.create_table(
        "decisions",
        sa.Column("id", number, nullable=False),
        sa.Column("model_id", number, nullable=False),
        sa.Column("run_id", number),
        sa.Column("made_at", sa.Double(), nullable=False),
        sa.Column("standing", sa.Text(), nullable=False),
        sa.Column("who", sa.Text()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("figures", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_decisions_model_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_decisions_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_decisions"),
    )
    op.create_index("ix_decisions_model_id", "decisions", ["model_id"])
    op.execute(
        "INSERT INTO decisions (model_id, made_at, standing, reason, figures) "
        "SELECT models.id, finished_at, standing, decision, '{}' FROM models JOIN jobs ON jobs.id = job_id "
        "WHERE decision IS NOT NULL ORDER BY models.id"
    )
