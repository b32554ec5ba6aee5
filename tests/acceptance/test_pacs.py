"""A real Orthanc as the source, and as where the results go."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import highdicom
import numpy as np
import pydicom
import pytest

from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.orchestrator.demo.phantoms import GRID, write_series
from hepaflow.orchestrator.intake.archive.pacs import Query, find_studies
from hepaflow.workers.pacs.connection import open_peer
from hepaflow.workers.pacs.peer import Access
from hepaflow.workers.tasks import fetch
from tests.archives import errors_in, write_mask, write_study
from tests.servers import Orthanc
from tests.users import Hepaflow, wait_until, write_cohort, write_table

PATIENTS = 6
VALID = {
    "PatientSex": "F",
    "StudyTime": "101500",
    "StudyID": "1",
    "ReferringPhysicianName": "",
    "PatientPosition": "HFS",
    "PositionReferenceIndicator": "",
    "BodyPartExamined": "LIVER",
    "KVP": 120,
    "AcquisitionNumber": 1,
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientName": "SECRET^Müller",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pacs")
    for n in range(PATIENTS):
        tags = {
            "AccessionNumber": f"A00{n}",
            "StudyDate": f"2024011{n}",
            "StudyDescription": "CT Liver" if n else "CT Chest",
        }
        rendered = write_study(folder / f"archive/SECRET{n}", f"SECRET{n}", n, **VALID | tags)
        write_mask(folder / f"masks/SECRET{n}-venous.nii.gz", rendered[1][1])
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    (hepaflow := Hepaflow(folder / "workspace"))("run", folder / "archive", "--masks", folder / "masks")
    return hepaflow.export("features")


@pytest.fixture(scope="module")
def orthanc(folder):
    with Orthanc() as server:
        server.upload(sorted((folder / "archive").rglob("*.dcm")))
        yield server


def access(orthanc, **more):
    return {orthanc.web: {"user": "reader", "password": orthanc.password} | more, orthanc.dimse: more}


@pytest.mark.parametrize("protocol", ["web", "get", "move"])
def test_each_protocol_gives_the_folder_s_features_across_a_restart(hepaflow, orthanc, folder, expected, protocol):
    url, more = (
        orthanc.web if protocol == "web" else orthanc.dimse,
        {"move_port": orthanc.move_port} if protocol == "move" else {},
    )
    hepaflow.set(pacs=json.dumps(access(orthanc, **more)), slots=3)
    run = hepaflow.start("run", url, "--masks", folder / "masks", log=(log := hepaflow.workspace.with_name("log")))
    wait_until(
        lambda: (
            hepaflow.ask("SELECT count(*) FROM jobs WHERE state = 'done'")
            and list(hepaflow.workspace.glob("store/incoming/*/*.dcm"))
        )
    )
    orthanc.stop()

    def fetched():
        return {file.name: file.stat().st_mtime_ns for file in hepaflow.workspace.rglob("*.dcm")}

    begun = wait_until(fetched, FileNotFoundError)  # A study that is whole may just be moving into place.
    assert 0 < len(begun) < len(list((folder / "archive").rglob("*.dcm")))
    orthanc.start()
    assert run.wait(200) == 0, log.read_text()
    assert (hepaflow.export("features"), hepaflow.problems()) == (expected, {"too-few-patients": 1})
    assert begun.items() <= fetched().items()
    beside = (
        "SELECT count(*) FROM jobs WHERE kind = a.kind AND started_at <= a.started_at AND a.started_at < finished_at"
    )
    assert hepaflow.ask(f"SELECT max(({beside})) FROM jobs a WHERE kind = 'fetch'") == (1 if more else 2)
    assert "no job was needed" in hepaflow("nightly").stderr
    assert not any(secret in log.read_text() for secret in ("SECRET", orthanc.password, "1.2.826"))


@pytest.mark.parametrize("protocol", ["web", "dimse"])
def test_a_copy_that_lacks_a_few_files_or_most_is_made_whole(orthanc, folder, tmp_path, protocol):
    site, sources = (
        Installation("", str(tmp_path), pacs=access(orthanc)),
        list((folder / "archive/SECRET1").rglob("*.dcm")),
    )
    site.store.marker.touch()
    payload = {"pacs": getattr(orthanc, protocol), "study": pydicom.dcmread(sources[0]).StudyInstanceUID}
    for lost in 0, 3, len(sources) - 1:
        for file in sorted(tmp_path.rglob("*.dcm"))[:lost]:
            file.unlink()
        assert fetch.run(site, SimpleNamespace(payload=payload))(None) == len(sources)
        content = Path.read_bytes if protocol == "web" else lambda file: pydicom.dcmread(file).PixelData
        assert sorted(map(content, tmp_path.rglob("*.dcm"))) == sorted(map(content, sources))


def test_a_file_is_not_kept_if_the_answer_ends_within_it(folder):
    """Where closing the connection ends an answer, HTTP itself cannot tell."""
    data = (folder / "archive/SECRET1/1/0001.dcm").read_bytes()

    class BreakingOff(BaseHTTPRequestHandler):
        def do_GET(self):
            part = b"--end\r\nContent-Type: application/dicom\r\n\r\n" + data + b"\r\n"
            head = b'HTTP/1.0 200 OK\r\nContent-Type: multipart/related; type="application/dicom"; boundary=end\r\n\r\n'
            self.wfile.write(head + part + part[:-500])

    with HTTPServer(("127.0.0.1", 0), BreakingOff) as server:
        threading.Thread(target=server.handle_request).start()
        peer, kept = open_peer(f"http://127.0.0.1:{server.server_port}", Access()), []
        peer.fetch("1.2", "1.3", None, lambda _, file: kept.append(file))
    assert kept == [data]


@pytest.mark.parametrize(("protocol", "cap"), [("web", 100), ("web", 25), ("dimse", 25)])
def test_filters_and_more_studies_than_one_answer_holds(tmp_path, protocol, cap):
    for n in range(130):
        tags = {
            "StudyDate": f"20{10 + n // 12}{n % 12 + 1:02}01",
            "AccessionNumber": f"A{n}",
            "StudyDescription": f"Liver {n % 2}",
        }
        write_series(tmp_path / str(n), np.zeros((1, 2, 2), np.int16), GRID, PatientID=f"P{n}", **tags)
    listed = write_table(tmp_path / "a.csv", [{"Accession No.": each} for each in ("A1", "A12", "a12", "B7")])
    with Orthanc(cap) as orthanc:
        orthanc.upload(tmp_path.rglob("*.dcm"))
        site, url = Installation("", "", pacs=access(orthanc)), getattr(orthanc, protocol)
        queries = (
            Query(url),
            Query(url, "20110101", "20111231"),
            Query(url, description="LIVER 1"),
            Query(url, accessions=str(listed)),
        )
        found = [find_studies(site, query) for query in queries]
    assert [len(studies) for studies, _ in found] == [130, 12, 65, 2]
    assert [problem.subject for problem in found[3][1]] == ["a.csv row 4", "a.csv row 5"]


@pytest.mark.parametrize("protocol", ["web", "dimse"])
def test_a_cap_under_one_day_s_studies_loses_none_or_stops_the_run(tmp_path, protocol):
    def add(orthanc, day, times):
        for n, at in enumerate(times):
            tags = {"PatientID": f"P{day}{n}", "StudyDate": day, "StudyTime": at}
            write_series(tmp_path / day / str(n), np.zeros((1, 2, 2), np.int16), GRID, **tags)
        orthanc.upload((tmp_path / day).rglob("*.dcm"))
        return find_studies(Installation("", "", pacs=access(orthanc)), Query(getattr(orthanc, protocol)))[0]

    edges = ["0000", "000000.5", "0959", "095959.999", "1000", "100000", "100000.1", "2359", "235959.9"]
    with Orthanc(cap=6) as orthanc:
        assert len(add(orthanc, "20240101", edges + [f"{n:02}3015" for n in range(24)])) == 33
        with pytest.raises(SetupError, match="cuts a list short"):
            add(orthanc, "20240102", ["120000"] * 7)


def test_mistakes_are_named(hepaflow, orthanc, tmp_path):
    for arguments, words in (
        ([orthanc.web], "HTTP 401"),
        ([orthanc.web.replace("//", "//reader:secret@")], "would be stored"),
        (["dicom://127.0.0.1"], "malformed"),
        ([tmp_path, "--since", "2024-01-01"], "go with a PACS"),
        ([orthanc.dimse, "--accessions", write_table(tmp_path / "a.csv", [{"accession": "A*"}])], "pattern"),
    ):
        assert words in hepaflow("run", *arguments, ok=False).stderr
    assert "has 5 studies that match" in hepaflow("run", orthanc.dimse, "--description", "liver", "--dry-run").stdout
    assert "Nothing says where" in hepaflow("send", "--all", ok=False).stderr


def test_a_study_that_arrives_incomplete_is_not_taken_in(hepaflow, tmp_path):
    """Orthanc has an instance of a class that we do not ask for, so it sends one fewer than it lists."""
    write_study(tmp_path / "archive", "P1")
    dataset = pydicom.dcmread(odd := tmp_path / "archive/1/0005.dcm")
    dataset.SOPClassUID = dataset.file_meta.MediaStorageSOPClassUID = pydicom.uid.MRImageStorage
    dataset.save_as(odd)
    with Orthanc() as orthanc:
        orthanc.upload(tmp_path.rglob("*.dcm"))
        assert "of a series' " in hepaflow("run", orthanc.dimse, ok=False).stderr
    assert (hepaflow.export("files"), hepaflow.problems()) == ([], {"job-failed": 1})


def test_results_arrive_in_their_study_and_are_valid(hepaflow, folder, tmp_path):
    assert errors_in(folder / "archive/SECRET1/1/0001.dcm") == []
    hepaflow("run", write_table(tmp_path / "m.csv", write_cohort(tmp_path, 36, ["venous"])))
    with Orthanc() as orthanc:
        orthanc.upload(file for n in (1, 2) for file in (folder / f"archive/SECRET{n}").rglob("*.dcm"))
        hepaflow.set(pacs=json.dumps(access(orthanc)))
        hepaflow("run", orthanc.web, "--masks", folder / "masks")
        before, features = set(orthanc.ask("/instances")), hepaflow.export("features")
        hepaflow("send", "SECRET1", "--to", orthanc.dimse)
        assert len(set(orthanc.ask("/instances")) - before) == 2
        hepaflow("send", "--all", "--to", orthanc.web)
        hepaflow("send", "--all", "--to", orthanc.web, "--again")
        sent = [orthanc.get(f"/instances/{each}/file").content for each in set(orthanc.ask("/instances")) - before]
        assert (len(sent), len(orthanc.ask("/studies"))) == (4, 2)
        hepaflow("nightly")
        assert hepaflow.export("features") == features

    for number, data in enumerate(sent):
        (tmp_path / f"sent-{number}.dcm").write_bytes(data)
        assert errors_in(tmp_path / f"sent-{number}.dcm") == []
    own = {each.Modality: data for data in sent if (each := pydicom.dcmread(io.BytesIO(data))).PatientID == "SECRET1"}
    report, segmentation = highdicom.sr.srread(io.BytesIO(own["SR"])), highdicom.seg.segread(io.BytesIO(own["SEG"]))
    (predicted,) = (row for row in hepaflow.export("predictions") if row["patient_id"] == "SECRET1")
    assert (report.StudyInstanceUID, report.PatientName) == (predicted["study_id"], "SECRET^Müller")
    assert all("RESEARCH" in each.SeriesDescription for each in (report, segmentation))
    (group,) = report.content.get_volumetric_roi_measurement_groups()
    assert [each.value for each in group.get_measurements()] == pytest.approx([float(predicted["probability"])])
    assert group.referenced_segment.referenced_sop_instance_uid == segmentation.SOPInstanceUID

    # As a mask of another maker's, the SEG gives the very same features. As ours, it is not taken in.
    (tmp_path / "seg").mkdir()
    (tmp_path / "seg/own.dcm").write_bytes(own["SEG"])
    (tmp_path / "seg/other.dcm").write_bytes(own["SEG"].replace(b"hepaflow results", b"another's viewer"))
    (again := Hepaflow(tmp_path / "again"))("run", folder / "archive/SECRET1", "--masks", tmp_path / "seg")
    assert again.export("features") == [row for row in features if row["patient_id"] == "SECRET1"]
    assert again.status()["files"]["own-result"] == 1
