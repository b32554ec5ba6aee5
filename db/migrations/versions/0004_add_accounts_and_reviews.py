"""Add the web pages' accounts, and what people correct there."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    op.add_column("lesions", sa.Column("verdict", sa.Text()))
    op.add_column("lesions", sa.Column("verdict_on", sa.Text()))
    op.create_index("ix_predictions_current_model_id", "predictions", ["current", "model_id"])
    op.create_index("ix_problems_study_id", "problems", ["study_id"])
    op.create_index("ix_studies_protocol", "studies", ["protocol"])
    op.create_table(
        "accounts",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_accounts"),
    )
    op.create_table(
        "reviews",
        sa.Column("id", number, nullable=False),
        sa.Column("made_at", sa.Double(), nullable=False),
        sa.Column("who", sa.Text(), nullable=False),
        sa.Column("topic", sa.Text(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("value", sa.Text()),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("study_id", number),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name="fk_reviews_study_id"),
        sa.PrimaryKeyConstraint("id", name="pk_reviews"),
    )
