"""Giving each newly labelled patient a split, for good."""

from collections import Counter

from sqlalchemy import Connection, Integer, cast, func, select, union_all

from hepaflow.db.enums import Answer, Split
from hepaflow.db.rows import digest, insert_new
from hepaflow.db.tables import labels, markings, patients, reviews, splits, studies

SHARES = {Split.TRAIN: 0.6, Split.VALIDATION: 0.2, Split.TEST: 0.2}


def assign_splits(connection: Connection) -> None:
    """Deal patients, in an order that owes nothing to their rows, to the split furthest below its share.

    Patients with any positive label or duct are dealt apart from the rest, which balances the splits.
    """
    said = select(reviews.c.study_id, reviews.c.value == Answer.YES).where(reviews.c.value.in_([Answer.YES, Answer.NO]))
    given = select(*labels.c["study_id", "value"]), select(*markings.c["study_id", "has_ducts"]), said
    answers = union_all(*given).subquery()
    query = (
        select(
            patients.c.id, patients.c.key, splits.c.split, func.max(cast(answers.c.value, Integer)).label("positive")
        )
        .select_from(answers.join(studies, studies.c.id == answers.c.study_id).join(patients).outerjoin(splits))
        .group_by(patients.c.id, splits.c.split)
    )
    labelled = connection.execute(query).all()
    sizes = Counter((row.positive, row.split) for row in labelled if row.split)
    new = []
    for row in sorted((row for row in labelled if not row.split), key=lambda row: digest("split", row.key)):
        split = min(SHARES, key=lambda each: (sizes[row.positive, each] + 0.5) / SHARES[each])
        sizes[row.positive, split] += 1
        new.append({"patient_id": row.id, "split": split})
    insert_new(connection, splits, new)
