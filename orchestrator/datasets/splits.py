"""Giving each newly labelled patient a split, for good."""

from collections import Counter, defaultdict

from sqlalchemy import Connection, Integer, case, cast, func, literal, select, union_all

from hepaflow.db.enums import Answer, Split
from hepaflow.db.rows import digest, insert_new
from hepaflow.db.tables import labels, markings, patients, reviews, splits, studies
from hepaflow.orchestrator.targets import stored_targets

SHARES = {Split.TRAIN: 0.6, Split.VALIDATION: 0.2, Split.TEST: 0.2}


def assign_splits(connection: Connection) -> None:
    """Deal patients, in an order that owes nothing to their rows, to the split furthest below its share.

    A patient counts in one class of each target that they have a label for, and of having a marked duct. The shares
    are kept within every class, which balances the splits on all targets at once.
    """
    topics = {target.topic: target.name for target in stored_targets(connection)}
    said = select(reviews.c.study_id, case(topics, value=reviews.c.topic), reviews.c.value == Answer.YES)
    answers = union_all(
        select(*labels.c["study_id", "task", "value"]).where(labels.c.task.in_(topics.values())),
        select(markings.c.study_id, literal(""), markings.c.has_ducts),
        said.where(reviews.c.topic.in_(topics), reviews.c.value.in_([Answer.YES, Answer.NO])),
    ).subquery()
    query = (
        select(*patients.c["id", "key"], splits.c.split, answers.c.task, func.max(cast(answers.c.value, Integer)))
        .select_from(answers.join(studies, studies.c.id == answers.c.study_id).join(patients).outerjoin(splits))
        .group_by(patients.c.id, splits.c.split, answers.c.task)
    )
    sizes, waiting = Counter[tuple[object, str]](), defaultdict(list)
    for patient_id, key, split, *own_class in connection.execute(query):
        if split:
            sizes[tuple(own_class), split] += 1
        else:
            waiting[digest("split", key), patient_id].append(tuple(own_class))
    new = []
    for (_, patient_id), classes in sorted(waiting.items()):
        split = min(SHARES, key=lambda each: sum(sizes[own, each] + 0.5 for own in classes) / SHARES[each])
        sizes.update((own, split) for own in classes)
        new.append({"patient_id": patient_id, "split": split})
    insert_new(connection, splits, new)
