"""What people have corrected. It is a log apart from what the sheets say, so that no import can undo it."""

from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, select

from hepaflow.db.connection import Now
from hepaflow.db.enums import Answer, MaskVerdict, Topic
from hepaflow.db.rows import digest, update_by_id
from hepaflow.db.tables import lesions, outlines, reviews


def in_force(connection: Connection, topic: str) -> dict[str, str]:
    """The latest value for each key, without those that were taken back."""
    query = select(reviews.c.key, reviews.c.value).where(reviews.c.topic == topic).order_by(reviews.c.id)
    return {key: value for key, value in dict(connection.execute(query).all()).items() if value is not None}


def answers(connection: Connection, topic: str) -> dict[int, bool | None]:
    """The corrected labels, by lesion or by study, as the target's level is. None withdraws the sheet's."""
    found = in_force(connection, topic).items()
    return {int(key): None if value == Answer.UNKNOWN else value == Answer.YES for key, value in found}


@dataclass(frozen=True)
class Reviewer:
    connection: Connection
    who: str

    def note(self, topic: str, key: object, value: str | None, subject: str, study_id: int | None = None) -> None:
        """With no `value`, the earlier correction is taken back."""
        row = {"topic": topic, "key": str(key), "value": value, "subject": subject, "study_id": study_id}
        self.connection.execute(reviews.insert().values(**row, who=self.who, made_at=Now()))

    def judge_mask(self, lesion_id: int, verdict: MaskVerdict | None, subject: str, study_id: int) -> None:
        self.note(Topic.MASK, lesion_id, verdict, subject, study_id)
        shown = mask_digests(self.connection, lesions.c.id == lesion_id).get(lesion_id)
        update_by_id(self.connection, lesions, {lesion_id: {"verdict": verdict, "verdict_on": shown}})


def mask_digests(connection: Connection, among: ColumnElement[bool]) -> dict[int, str]:
    """A digest of each lesion's masks, whichever stacks they are carried to."""
    query = select(lesions.c.id, outlines.c.content).join(outlines).where(among, ~outlines.c.missing)
    contents = defaultdict(set)
    for lesion_id, content in connection.execute(query):
        contents[lesion_id].add(content)
    return {lesion_id: digest(sorted(own)) for lesion_id, own in contents.items()}


def expire_verdicts(connection: Connection) -> None:
    """A verdict is on the mask that the person saw, and not on one that replaces it."""
    now = mask_digests(connection, judged := lesions.c.verdict.is_not(None))
    rows = connection.execute(select(lesions.c.id, lesions.c.verdict_on).where(judged))
    update_by_id(connection, lesions, {key: {"verdict": None} for key, seen in rows if now.get(key, seen) != seen})
