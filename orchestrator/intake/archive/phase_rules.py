"""The user's word on phases: a row for a protocol's pass, or for one stack."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sqlalchemy import Connection, select

from hepaflow.db import reviews
from hepaflow.db.enums import Topic
from hepaflow.db.problems import Problem
from hepaflow.db.rows import digest, sync
from hepaflow.db.tables import phase_rules
from hepaflow.orchestrator.intake.archive.catalogue import Stack, Study
from hepaflow.orchestrator.intake.labels.labelling import disagreement
from hepaflow.orchestrator.intake.tables import cells
from hepaflow.orchestrator.intake.tables.sheets import Columns, Row
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import Phase

SERIES_COLUMNS = {"series_uid": ("series_instance_uid",), "acquisition": ("acquisition_number",)}
COLUMNS = Columns(
    {"protocol": (), "pass": (), **SERIES_COLUMNS, "phase": ()}, needed=(("protocol", "series_uid"), ("phase",))
)


def protocol_key(stack: Stack) -> str:
    return digest("protocol", stack.study.protocol, stack.pass_number)


def _stack_keys(stack: Stack) -> Iterator[str]:
    yield digest("series", stack.series_uid, stack.acquisition)
    if not stack.shares_series:
        yield digest("series", stack.series_uid, None)


def store_rules(connection: Connection, sheets: Iterable[list[Row]], catalogue: list[Study]) -> list[Problem]:
    """A later sheet overrides an earlier one. A rule that matches nothing is kept for the studies to come."""
    stacks = [stack for study in catalogue for stack in study.stacks]
    known = {key for stack in stacks for key in (protocol_key(stack), *_stack_keys(stack))}
    series = {stack.series_uid for stack in stacks} - {""}
    rules: dict[str, Phase] = {}
    problems: dict[str, list[Problem]] = {}
    for rows in sheets:
        said: dict[str, list[Row]] = defaultdict(list)
        for row in (row for row in rows if row["phase"]):
            try:
                said[_key(row)].append(row)
            except InputError as error:
                problems[row.place] = [Problem.of(row.place, error)]
        for key, same in said.items():
            try:
                phases = {_phase(row) for row in same}
            except InputError as error:
                rules[key], problems[key] = Phase.UNKNOWN, [Problem.of(same[0].place, error)]
                continue
            rules[key] = next(iter(phases)) if len(phases) == 1 else Phase.UNKNOWN
            problems[key] = [disagreement("phase", same, row) for row in same] if len(phases) > 1 else []
            if key not in known and not same[0].is_copy:
                problems[key].append(_unmatched(same[0], same[0]["series_uid"] in series))
    sync(connection, phase_rules, ["key"], [{"key": key, "phase": phase} for key, phase in rules.items()])
    return [problem for found in problems.values() for problem in found]


def _key(row: Row) -> str:
    if row["series_uid"]:
        return digest("series", row["series_uid"], cells.whole_number(row, "acquisition"))
    if row["protocol"] and row["pass"]:
        return digest("protocol", "P" + row["protocol"][1:].lower(), cells.whole_number(row, "pass"))
    raise InputError("value-missing", "The row names no stack.", "Give protocol and pass, or series_uid.")


def _phase(row: Row) -> Phase:
    phase = cells.phase(row)
    assert phase
    if phase is Phase.SINGLE:
        raise InputError("value-unknown", 'Only a manifest has the phase "single".', "Name the contrast phase.")
    return phase


def _unmatched(row: Row, series_is_known: bool) -> Problem:
    reason = "The row does not say which of the series' passes." if series_is_known else "The row matches no stack."
    remedy = "Compare it with `hepaflow export protocols --all`, or with `export stacks` and its acquisition."
    return Problem(row.place, "row-unmatched", reason, remedy)


def name_phases(connection: Connection, catalogue: list[Study]) -> dict[str, Phase]:
    """A person's review comes first, then a stack's own row, then its protocol's, then the pixels and the headers.

    Returns the sheets' rules.
    """
    rules = {key: Phase(phase) for key, phase in connection.execute(select(*phase_rules.c["key", "phase"]))}
    reviewed = reviews.in_force(connection, Topic.PHASE)
    for study in catalogue:
        keys = ((stack, key) for stack in study.stacks if rules for key in reversed([*_stack_keys(stack)]))
        own = {stack: rules[key] for stack, key in keys if key in rules}
        # Naming one reconstruction names its pass, but ignoring one leaves the others.
        of_pass = {stack.pass_number: phase for stack, phase in own.items() if phase is not Phase.IGNORED}
        for stack in study.stacks:
            key = protocol_key(stack) if rules or reviewed else ""
            if key in reviewed and own.get(stack) is not Phase.IGNORED:
                stack.phase, stack.evidence = Phase(reviewed[key]), "a person's review"
            elif phase := own.get(stack) or of_pass.get(stack.pass_number):
                stack.phase, stack.evidence = phase, "the phase sheet's row for the series"
            elif phase := rules.get(key):
                stack.phase, stack.evidence = phase, "the phase sheet's row for the protocol"
            elif stack.reading and "phase" in stack.reading:
                stack.phase, stack.evidence = Phase(stack.reading["phase"]), stack.reading["evidence"]
            else:
                stack.phase, stack.evidence = stack.by_headers
    return rules
