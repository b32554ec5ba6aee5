"""What the first release stored opens whole. That release is taken from the repository's history, and run."""

import io
import json
import shutil
import subprocess
import sys
import tarfile

import pytest
import requests
import sqlalchemy as sa
from alembic import command

from hepaflow.db import schema
from hepaflow.db.connection import connect
from hepaflow.orchestrator.demo.phantoms import GRID, Phantom, write_series
from hepaflow.workers.imaging.phases import Phase
from tests.archives import write_mask
from tests.public import ROOT
from tests.servers import free_port
from tests.users import Hepaflow, wait_until, write_table

pytestmark = pytest.mark.xdist_group("upgrade")

RELEASE = "228d243"
PATIENTS = 36
TABLES = "features", "lesions", "predictions", "detections", "models", "decisions", "training", "reviews"
SETTINGS = {
    "models": "lsr,cnn,detector",
    "cnn": json.dumps({"backbone": "resnet18", "epochs": 15}),
    "detector": json.dumps({"preset": "cpu", "epochs": 3, "folds": 2}),
}


def write_archive(folder):
    labels = []
    for number in range(PATIENTS):
        name, hcc, ducts = f"P{number:02}", number % 2, number % 4 in (0, 3)
        voxels, lesion, marked = Phantom(number, False, ducts=3 * ducts).render_all(Phase.VENOUS)
        voxels[lesion] += 120 * hcc
        write_series(folder / "archive" / name, voxels, GRID, PatientID=name, SeriesDescription="venous")
        write_mask(folder / f"masks/{name}.nii.gz", lesion)
        if marked.any():
            write_mask(folder / f"ducts/{name}.nii.gz", marked)
        split = "train" if number < 28 else "test"
        labels.append({"patient_id": name, "diagnosis": hcc, "bdtt": ducts, "split": split, "Age": 40 + number})
    given = "--masks", folder / "masks", "--boxes", folder / "ducts"
    return "run", folder / "archive", *given, "--labels", write_table(folder / "labels.csv", labels)


def correct(released):
    """On its web pages: a training lesion's diagnosis, a study's label, and a mask."""
    address = f"http://127.0.0.1:{(port := free_port())}"
    released.start("web", "--port", port, web_password="released")
    with requests.Session() as client:
        wait_until(lambda: client.post(f"{address}/login", {"name": "hepaflow", "password": "released"}), OSError)
        token = client.get(f"{address}/studies/1").text.partition('name="token" value="')[2].partition('"')[0]
        ids = "SELECT {} FROM lesions JOIN studies ON studies.id = study_id JOIN patients p ON p.id = patient_id"
        study, lesion = (
            {n: released.ask(f"{ids.format(x)} WHERE p.code = 'P{n}'") for n in (10, 30)}
            for x in ("study_id", "lesions.id")
        )
        mask = client.get(f"{address}/api/studies/{study[30]}").json()["lesions"][0]["mask"]
        for path, form in (
            (f"lesions/{lesion[10]}/diagnosis", {"answer": "unknown"}),
            (f"studies/{study[30]}/bdtt", {"answer": "yes"}),
            (f"lesions/{lesion[30]}/mask", {"verdict": "rejected", "mask": mask}),
        ):
            client.post(f"{address}/{path}", form | {"token": token}).raise_for_status()
    wait_until(lambda: released.ask("SELECT count(*) FROM runs WHERE state = 'running'") == 0)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    source = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if source.returncode:
        pytest.skip(f"needs commit {RELEASE} in the repository's history")
    with tarfile.open(fileobj=io.BytesIO(source.stdout)) as archive:
        archive.extractall(folder / "source", filter="data")
    with Hepaflow(folder / "workspace", **SETTINGS) as old:
        old.command, old.env["PYTHONPATH"] = (sys.executable, "-P", "-m", "orchestrator.cli"), str(folder / "source")
        old.unset("segmenter", "phases_from_pixels")
        old(*(arguments := write_archive(folder)))
        correct(old)
    for number in 1, 2, 3:
        old("models", "export", number, "--out", folder / f"{number}.hepaflow")
    old.done = old.jobs()
    old.arguments, old.exports = arguments, {name: old.export(name, "--all") for name in TABLES}
    assert {row["model"] for row in old.exports["predictions"] if row["current"] == "1"} == {"lsr", "cnn", "detector"}
    return old


def copy_to_postgresql(file, url):
    source, target, metadata = connect(f"sqlite:///{file}"), connect(url), sa.MetaData()
    with source.connect() as reading, target.begin() as writing:
        command.upgrade(schema.alembic_config(writing), "0004")
        metadata.reflect(writing)
        for table in (each for each in metadata.sorted_tables if each.name != "alembic_version"):
            for column in (each for each in table.c if isinstance(each.type, sa.JSON)):
                column.type = sa.JSON(none_as_null=column.nullable)
            if rows := reading.execute(table.select()).mappings().all():
                writing.execute(table.insert(), [dict(row) for row in rows])
            if "id" in table.c:
                writing.execute(sa.text(f"SELECT setval('{table}_id_seq', max(id)) FROM {table}"))
    source.dispose()
    target.dispose()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_released_workspace_is_whole_and_needs_no_work(released, tmp_path, request, database):
    hepaflow = Hepaflow(shutil.copytree(released.workspace, tmp_path / "workspace"), **SETTINGS)
    if database == "postgresql":
        hepaflow.set(database_url=(url := request.getfixturevalue("postgresql").new_database()))
        copy_to_postgresql(hepaflow.workspace / "hepaflow.sqlite", url)
    hepaflow.unset("segmenter", "phases_from_pixels")
    hepaflow(*released.arguments)
    assert {kind for kind, _ in hepaflow.jobs() - released.done} == {"survey"}  # Masks are read for separate tumours.
    for name, before in released.exports.items():
        after = [{column: row[column] for column in before[0]} for row in hepaflow.export(name, "--all")]
        assert sorted(map(str, after)) == sorted(map(str, before)), name

    # Only the CNN has yet to learn of the correction. The other models are still what today's data make.
    before = hepaflow.jobs()
    hepaflow("nightly", segmenter="none")
    assert {kind for kind, _ in hepaflow.jobs() - before} == {"train_cnn"}


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_released_model_file_imports_and_scores(released, hepaflow, number):
    folder = released.workspace.parent
    hepaflow("run", folder / "archive/P31", "--masks", folder / "masks")
    hepaflow("models", "import", folder / f"{number}.hepaflow")
    (theirs,) = (x for x in released.exports["predictions"] if (x["patient_id"], x["version"]) == ("P31", str(number)))
    (ours,) = hepaflow.export("predictions")
    assert (float(ours["probability"]), ours["call"]) == (
        pytest.approx(float(theirs["probability"]), abs=1e-3),
        theirs["call"],
    )
