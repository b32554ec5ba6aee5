"""Fetching real studies from Orthanc by each protocol, and sending results back, beside a script of dicomweb-client."""

import json
import os
import shutil
import tempfile
import time
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import requests
from dicomweb_client.api import DICOMwebClient

from benchmarks.archives import hcc_series, repeat
from benchmarks.studies import trained_model
from benchmarks.timing import duration, header, row, watched
from tests.public import DATA
from tests.servers import Orthanc
from tests.users import Hepaflow, write_table

SIZES = 2, 20


def client(url, password):
    session = requests.Session()
    session.auth = "reader", password
    return DICOMwebClient(url, session)


def copy_study(url, password, folder, study):
    for dataset in client(url, password).retrieve_study(study, (("application/dicom", "*"),)):
        dataset.save_as(folder / f"{dataset.SOPInstanceUID}.dcm")


def script(orthanc, folder):
    """Two processes, which check nothing and do not wait for the disk."""
    folder.mkdir()
    began = time.perf_counter()
    studies = [each["0020000D"]["Value"][0] for each in client(orthanc.web, orthanc.password).search_for_studies()]
    with Pool(2) as pool:
        pool.map(partial(copy_study, orthanc.web, orthanc.password, folder), studies, 1)
    return time.perf_counter() - began


def span(hepaflow, kind):
    return hepaflow.ask(f"SELECT max(finished_at) - min(started_at) FROM jobs WHERE kind = '{kind}'")


def measure(count):
    with tempfile.TemporaryDirectory() as name, Orthanc() as orthanc:
        folder = Path(name)
        uids = repeat(hcc_series(), folder / "archive", count)
        for study in (folder / "archive").iterdir():
            orthanc.upload(study.iterdir())
        mask = DATA / "hcc-007/rough-tumour-mask.nii.gz"
        rows = [{"mask": mask, "series_uid": uid, "acquisition": 3, "phase": "venous"} for uid in uids]
        table, model = write_table(folder / "masks.csv", rows), trained_model(folder)
        os.sync()  # Or each rival would wait for what was written before it.
        yield "Fetching by the script", (script(orthanc, folder / "copy"), None)
        ways = {
            "C-MOVE": (orthanc.dimse, {"move_port": orthanc.move_port}),
            "C-GET": (orthanc.dimse, {}),
            "DICOMweb": (orthanc.web, {"user": "reader", "password": orthanc.password}),
        }
        for protocol, (url, access) in ways.items():
            shutil.rmtree(folder / "workspace", ignore_errors=True)
            hepaflow = Hepaflow(folder / "workspace", slots=2, pacs=json.dumps({url: access}))
            hepaflow("models", "import", model)
            os.sync()
            _, megabytes = watched(hepaflow, "run", url, "--masks", table, "--phases", table)
            assert len(hepaflow.export("predictions")) == count
            yield f"Fetching by {protocol}", (span(hepaflow, "fetch"), megabytes)
        yield "`run` by DICOMweb, unchanged", watched(hepaflow, "run", orthanc.web)
        yield "`send --all` by DICOMweb", watched(hepaflow, "send", "--all", "--to", orthanc.web)


def main():
    small, large = (dict(measure(count)) for count in SIZES)
    header("Work", *(f"{count} studies" for count in SIZES), "Peak memory, small", "Large")
    for name in small:
        seconds, megabytes = zip(small[name], large[name], strict=True)
        row(name, *map(duration, seconds), *(f"{each:.0f} MB" if each else "" for each in megabytes))
