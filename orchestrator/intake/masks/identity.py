"""A lesion is known by its place. It keeps its id and corrections when it is redrawn, renamed or segmented again."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, product
from typing import Any

import numpy as np
from sqlalchemy import Connection, Text, func, select

from hepaflow.db.enums import Level
from hepaflow.db.problems import Problem
from hepaflow.db.rows import batches, sync, update_by_id
from hepaflow.db.tables import lesions, outlines, reviews
from hepaflow.orchestrator.intake.masks.lesions import DrawnLesion, is_within_a_breath
from hepaflow.orchestrator.targets import stored_targets

_LEAST_SHARED = 0.25
"""Of the smaller of two boxes, for them to be the same place."""
_IS_LIVE = select(outlines.c.id).where(outlines.c.lesion_id == lesions.c.id, ~outlines.c.missing).exists()

Likeness = Callable[[DrawnLesion, Any], float]


def store_lesions(connection: Connection, found: Mapping[int, list[DrawnLesion]]) -> dict[DrawnLesion, int]:
    """`found` is by study. Returns each lesion's id."""
    ids: dict[DrawnLesion, int] = {}
    last_review = connection.scalar(select(func.max(reviews.c.id))) or 0
    for batch in batches(found):
        stored, rows, renamed, lost = defaultdict(list), {}, {}, {}
        query = select(*lesions.c["id", "study_id", "code", "automatic", "place"], _IS_LIVE.label("is_live"))
        for row in connection.execute(query.where(lesions.c.study_id.in_(batch)).order_by(lesions.c.id)):
            stored[row.study_id].append(row)
        for study_id in batch:
            known = match(found[study_id], stored[study_id])
            _number_automatic(found[study_id], known, stored[study_id])
            codes = {known[each].id: each.code for each in known}
            taken = {each.code for each in found[study_id]}
            for row in stored[study_id]:  # One whose name has passed to another place gives it up.
                if (
                    code := codes.get(row.id, f"{row.code} (was {row.id})" if row.code in taken else row.code)
                ) != row.code:
                    renamed[row.id] = {"code": code}
                if row.id not in codes and row.place and "lost_after" not in row.place:
                    lost[row.id] = {"place": row.place | {"lost_after": last_review}}
            for each in found[study_id]:
                rows[each] = {
                    "study_id": study_id,
                    "code": each.code,
                    "automatic": each.is_automatic,
                    "place": _place(each),
                }
        update_by_id(connection, lesions, {key: {"code": f"\n{key}"} for key in renamed})  # Two may swap their names.
        update_by_id(connection, lesions, renamed)
        update_by_id(connection, lesions, lost)
        ids.update(zip(rows, sync(connection, lesions, ["study_id", "code"], list(rows.values())), strict=True))
    return ids


def _place(lesion: DrawnLesion) -> dict[str, Any]:
    return {"stack": lesion.drawn[0].stack.id, "bounds": lesion.drawn[0].segment.bounds}


def match(found: Sequence[DrawnLesion], stored: Sequence[Any]) -> dict[DrawnLesion, Any]:
    """Each lesion's earlier row, where that is beyond doubt. The rows that had a mask last time come first."""
    known: dict[DrawnLesion, Any] = {}
    for is_live, likeness in product((True, False), (_unchanged, _same_name_and_place, _overlap, _moved_by_a_breath)):
        if not (new := [each for each in found if each not in known]):
            break
        taken = {row.id for row in known.values()}
        known |= _clear_pairs(new, [row for row in stored if row.id not in taken and row.is_live == is_live], likeness)
    return known


def _clear_pairs(new: Sequence[DrawnLesion], old: Sequence[Any], likeness: Likeness) -> dict[DrawnLesion, Any]:
    """Those that are over twice as alike as any other pair with one of the two."""
    scores = {
        (lesion, n): score for lesion, (n, row) in product(new, enumerate(old)) if (score := likeness(lesion, row))
    }
    best: dict[object, list[float]] = defaultdict(list)
    for pair, score in scores.items():
        for side in pair:
            best[side].append(score)
    return {
        lesion: old[n]
        for (lesion, n), score in scores.items()
        if all(sum(2 * other >= score for other in best[side]) == 1 for side in (lesion, n))
    }


def _unchanged(lesion: DrawnLesion, row: Any) -> float:
    """A row that has no place yet is known by its name."""
    if row.place is None:
        return bool(row.code == (lesion.code or f"automatic {lesion.drawn[0].segment.number}"))
    return bool(row.place == _place(lesion) and (lesion.is_automatic or row.code == lesion.code))


def _same_name_and_place(lesion: DrawnLesion, row: Any) -> float:
    return row.code == lesion.code and _overlap(lesion, row) >= 0.5


def _overlap(lesion: DrawnLesion, row: Any) -> float:
    """The boxes' intersection over their union, in the earlier one's pass if the lesion is outlined there."""
    if row.place is None:
        return 0
    drawn = next((each for each in lesion.drawn if each.stack.id == row.place["stack"]), lesion.drawn[0])
    boxes = np.array([drawn.segment.bounds, row.place["bounds"]]) + np.array([[-0.5], [0.5]])  # A contour may be flat.
    shared, sizes = (
        (boxes[:, 1].min(axis=0) - boxes[:, 0].max(axis=0)).clip(0).prod(),
        np.ptp(boxes, axis=1).prod(axis=1),
    )
    return float(shared / (sizes.sum() - shared)) if shared >= _LEAST_SHARED * sizes.min() else 0


def _moved_by_a_breath(lesion: DrawnLesion, row: Any) -> float:
    if row.place is None or any(each.stack.id == row.place["stack"] for each in lesion.drawn):
        return 0
    return is_within_a_breath(np.array(lesion.drawn[0].segment.bounds), np.array(row.place["bounds"]))


def _number_automatic(found: list[DrawnLesion], known: dict[DrawnLesion, Any], stored: list[Any]) -> None:
    """An automatic lesion keeps its code, which a sheet may name. A new one gets a code that none has ever had."""
    used = {row.code for row in stored}
    unused = (code for number in count(1) if (code := f"automatic {number}") not in used)
    for lesion in (each for each in found if each.is_automatic):
        lesion.code = known[lesion].code if lesion in known else next(unused)


def lapsed_corrections(connection: Connection) -> Iterator[Problem]:
    """Those whose lesion is gone from a study that has others, until someone corrects that label there again."""
    topics = [target.topic for target in stored_targets(connection) if target.level is Level.LESION]
    query = select(reviews, lesions.c.place, _IS_LIVE.label("is_live")).where(reviews.c.topic.in_(topics))
    of_lesion = (lesions.c.study_id == reviews.c.study_id) & (lesions.c.id.cast(Text) == reviews.c.key)
    log = connection.execute(query.join(lesions, of_lesion).order_by(reviews.c.id)).all()
    corrected_at = {(row.study_id, row.topic): row.id for row in log if row.is_live}
    for row in {(row.key, row.topic): row for row in log}.values():
        lost_after = (row.place or {}).get("lost_after")
        if not row.value or lost_after is None or corrected_at.get((row.study_id, row.topic), 0) > lost_after:
            continue
        reason = f"The {row.topic} of {row.subject} was corrected, but no mask lies clearly in its place any more."
        remedy = "Correct it again on the study's page."
        yield Problem(f"study {row.study_id}", "correction-lapsed", reason, remedy, row.study_id)
