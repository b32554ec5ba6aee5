"""Every command on an archive of small synthetic studies, and again on ten times as many."""

import io
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks.timing import header, row, watched
from hepaflow.orchestrator.cli.work import EXPORTS
from hepaflow.orchestrator.demo.phantoms import ct_slices
from hepaflow.workers.imaging.geometry import Grid
from tests.users import Hepaflow, small_case, write_table

SIZES = 2000, 20_000
_STAND_IN = "1000000"


def write_archive(folder, count):
    """Two phases of ten slices for each study, each with its mask. Files differ from a template in ids and pixels."""
    for number, phase in enumerate(("arterial", "venous")):
        image, templates = small_case(0)[0], []
        uids = {"StudyInstanceUID": f"1.2.{_STAND_IN}", "SeriesInstanceUID": f"1.2.{_STAND_IN}.{number}"}
        tags = uids | {"PatientID": f"P{_STAND_IN}", "SeriesDescription": phase, "SeriesNumber": number}
        for z, dataset in enumerate(ct_slices(sitk.GetArrayFromImage(image), Grid.of(image), **tags)):
            dataset.SOPInstanceUID = f"1.2.{_STAND_IN}.{number}.{z}"
            dataset.save_as(data := io.BytesIO(), enforce_file_format=True)
            templates.append(data.getvalue()[: -len(dataset.PixelData)])
        for n in range(count):
            own, (image, mask) = str(int(_STAND_IN) + n), small_case([n, number], 15 * (n % 2))
            (place := folder / "archive" / own / phase).mkdir(parents=True)
            for z, (template, plane) in enumerate(zip(templates, sitk.GetArrayFromImage(image), strict=True)):
                (place / f"{z}.dcm").write_bytes(template.replace(_STAND_IN.encode(), own.encode()) + plane.tobytes())
            (place := folder / "masks" / f"P{own}").mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(mask, place / f"{phase}.nrrd")
    labels = [{"patient_id": f"P{int(_STAND_IN) + n}", "diagnosis": n % 2} for n in range(count)]
    write_table(folder / "labels.csv", labels)
    return labels


def corrected(labels, seed):
    flips = np.random.default_rng(seed).random(len(labels)) < 0.02
    return [x | {"diagnosis": 1 - x["diagnosis"]} if flip else x for x, flip in zip(labels, flips, strict=True)]


def measure(count):
    with tempfile.TemporaryDirectory() as name, Hepaflow(Path(name, "workspace"), slots=2) as hepaflow:
        labels = write_archive(folder := Path(name), count)
        run = "run", folder / "archive", "--masks", folder / "masks", "--labels", folder / "labels.csv"
        yield "`run --dry-run`", watched(hepaflow, *run, "--dry-run")
        yield "`run`", watched(hepaflow, *run)
        assert hepaflow.status()["counts"]["predicted"] == count
        yield "`run`, unchanged", watched(hepaflow, *run)
        write_table(folder / "labels.csv", corrected(labels, seed=0))
        yield "`nightly`, after labels changed", watched(hepaflow, "nightly")
        write_table(folder / "labels.csv", corrected(labels, seed=1))
        hepaflow(*run)
        lines = "train lsr", "predict", "report", "compare --only features"
        lines += "status", "doctor store sources", "models list", "jobs list", "jobs retry", "users add ada", "--help"
        for line in lines:
            yield f"`{line}`", watched(hepaflow, *line.split())
        versions = (each for each in hepaflow.export("models") if each["phases"] == "arterial+venous")
        other = next(each["version"] for each in versions if each["standing"] != "champion")
        yield "`models promote`", watched(hepaflow, "models", "promote", other, "--force")
        yield "`models rollback`", watched(hepaflow, "models", "rollback")
        yield "`models export`", watched(hepaflow, "models", "export", "--out", folder / "model")
        yield "`models import`", watched(hepaflow, "models", "import", folder / "model", "--workspace", folder / "w")
        yield "`send`, one patient", watched(hepaflow, "send", f"P{_STAND_IN}", "--out", folder / "sent")
        for suffix in "csv", "xlsx", "parquet":
            yield (
                f"`export features`, {suffix}",
                watched(hepaflow, "export", "features", "--out", folder / f"f.{suffix}"),
            )
        others = [(watched(hepaflow, "export", what), what) for what in EXPORTS if what != "features"]
        print(f"The slowest other export of {count:,} studies is {max(others)[1]}.\n")
        yield "The slowest other export", max(others)[0]


def main():
    small, large = (dict(measure(count)) for count in SIZES)
    header("Command", *(f"{count:,} studies" for count in SIZES), "Growth", "Peak memory, small", "Large")
    for name in small:
        (short, little), (long, much) = small[name], large[name]
        row(name, f"{short:.2f} s", f"{long:.2f} s", f"{long / short:.1f}×", f"{little:,.0f} MB", f"{much:,.0f} MB")
