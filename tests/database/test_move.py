"""`hepaflow move-database`."""

import contextlib
import sqlite3

import sqlalchemy as sa

from hepaflow.db.connection import connect
from hepaflow.orchestrator.cli.work import EXPORTS
from tests.archives import write_mask, write_study
from tests.users import write_cohort, write_table


def everything(hepaflow):
    return {name: sorted(map(str, hepaflow.export(name, "--all"))) for name in EXPORTS}, hepaflow(
        "users", "list"
    ).stdout


def test_every_export_is_the_same_and_work_goes_on(hepaflow, postgresql, tmp_path):
    hepaflow.define("[labels]\nbenign = false")
    rows = write_cohort(tmp_path, 41, contrast=100)
    hepaflow("run", manifest := write_table(tmp_path / "m.csv", rows[:40]))
    write_mask(tmp_path / "masks/P1-venous.nrrd", write_study(tmp_path / "archive", "P1")[1][1])
    hepaflow("run", tmp_path / "archive", "--masks", tmp_path / "masks")
    hepaflow("users", "add", "ada")
    before, url = everything(hepaflow), postgresql.new_database()
    assert len(before[0]["predictions"]) >= 40

    with contextlib.closing(sqlite3.connect(hepaflow.workspace / "hepaflow.sqlite")) as other:
        other.execute("SELECT * FROM settings").fetchall()
        assert "is in use" in hepaflow("move-database", url, ok=False).stderr
    assert "Moved " in hepaflow("move-database", url).stdout
    assert [file.name for file in hepaflow.workspace.glob("hepaflow.sqlite*")] == ["hepaflow.sqlite.moved"]
    assert (everything(hepaflow), (hepaflow.workspace / "hepaflow.toml").stat().st_mode & 0o77) == (before, 0)
    assert "no job was needed" in hepaflow("run", manifest).stderr
    assert "measured 1 outline" in hepaflow("run", write_table(manifest, rows)).stderr


def test_a_move_that_fails_changes_neither_database(hepaflow, postgresql, tmp_path):
    hepaflow("run", write_table(tmp_path / "m.csv", write_cohort(tmp_path, 2)))
    with contextlib.closing(sqlite3.connect(hepaflow.workspace / "hepaflow.sqlite")) as database, database:
        database.execute("UPDATE stacks SET description = 'SECRET' || char(0)")
    features, url = hepaflow.export("features"), postgresql.new_database()
    said = hepaflow("move-database", url, ok=False).stderr
    assert ("the table stacks" in said, "SECRET" in said, hepaflow.export("features")) == (True, False, features)
    with (engine := connect(url)).begin() as connection:
        assert sa.inspect(connection).get_table_names() == []
        connection.execute(sa.text("CREATE TABLE theirs (n int)"))
    engine.dispose()
    assert "already has tables" in hepaflow("move-database", url, ok=False).stderr
