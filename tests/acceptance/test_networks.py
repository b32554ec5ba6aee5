"""The CNN and the detector, through the queues."""

import json
import subprocess
import sys
from collections import Counter

import highdicom
import numpy as np
import pytest
from PIL import Image

from hepaflow.orchestrator.demo.phantoms import GRID, Phantom, write_series
from hepaflow.orchestrator.kinds import KINDS
from hepaflow.workers.imaging.boxes import boxes_of
from hepaflow.workers.imaging.masks import Mask
from hepaflow.workers.imaging.phases import Phase
from hepaflow.workers.runtime.registry import tasks
from hepaflow.workers.tasks.train_detector import _known
from tests.archives import datasets_in, errors_in, write_mask
from tests.users import Hepaflow, wait_until, write_cohort, write_table

EDGES = "x0", "y0", "x1", "y1"


def test_a_cpu_node_imports_no_torch():
    modules = ["hepaflow.orchestrator.runs.commands", *(each.partition(":")[0] for each in KINDS.values())]
    modules += (f"hepaflow.workers.tasks.{task.name}" for task in tasks().values() if task.queue == "cpu")
    code = f"import sys, {', '.join(modules)}; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_the_cnn_from_missing_weights_to_a_picture(hepaflow, tmp_path):
    rows = write_cohort(tmp_path, 41)
    manifest = write_table(tmp_path / "m.csv", rows[:40])
    hepaflow.set(weights=tmp_path / "weights", cnn=json.dumps({"backbone": "resnet18", "epochs": 15}))
    assert "Skipped the cnn model. The weights of resnet18" in hepaflow("run", manifest, "--models", "lsr,cnn").stderr
    assert Counter(row["model"] for row in hepaflow.export("predictions")) == {"lsr": 40}

    hepaflow("weights", tmp_path / "weights", "resnet18")
    hepaflow("run", manifest, "--models", "lsr,cnn")
    assert float(hepaflow.export("models")[-1]["cv_auc"]) > 0.8
    assert (hepaflow.problems(), hepaflow.ask("SELECT count(*) FROM embeddings")) == ({}, 40)
    before = hepaflow.jobs()
    hepaflow("run", write_table(manifest, rows), "--models", "lsr,cnn")
    assert {kind: count for (kind, _), count in (hepaflow.jobs() - before).items()} == dict.fromkeys(
        ("extract", "predict", "crop", "embed", "predict_cnn"), 1
    )
    assert Counter(row["model"] for row in hepaflow.export("predictions")) == {"lsr": 41, "cnn": 41}
    with Image.open(hepaflow("explain", "SECRET001", "--out", tmp_path).stdout.strip()) as picture:
        assert picture.size == (224, 448)

    hepaflow("models", "export", 2, "--out", tmp_path / "model")
    (elsewhere := Hepaflow(tmp_path / "elsewhere"))("run", write_table(tmp_path / "one.csv", rows[:1]))
    elsewhere("models", "import", tmp_path / "model")
    here, there = (
        float(next(r for r in each.export("predictions") if r["model"] == "cnn")["probability"])
        for each in (hepaflow, elsewhere)
    )
    assert there == pytest.approx(here, abs=1e-3)


def test_a_killed_training_of_the_detector_resumes_on_another_worker(cluster, tmp_path):
    boxes, labels, centres = [], [], {}
    for number in range(20):
        voxels, _, ducts = Phantom(number, False, ducts=number % 2 * 3).render_all(Phase.VENOUS)
        tags = {"PatientID": f"P{number}", "SeriesDescription": "venous"}
        write_series(folder := tmp_path / f"archive/{number}", voxels, GRID, **tags)
        split = "train" if number < 16 else "test"
        labels.append({"patient_id": f"P{number}", "bdtt": number % 2, "split": split, "Age": 50 + number, "Name": "N"})
        centres[f"P{number}"] = GRID.points(np.argwhere(ducts))
        if number % 4 == 1:
            write_mask(tmp_path / f"ducts/P{number}.nii.gz", ducts)
        elif number % 4 == 3:
            uids = [dataset.SOPInstanceUID for dataset in datasets_in(folder)]
            marked = boxes_of(Mask((0, 0, 0), ducts)).items()
            boxes += [{"sop_uid": uids[z], **dict(zip(EDGES, box, strict=True))} for z, own in marked for box in own]
    cluster.start("worker", "cpu", "--slots", 1)
    given = "--boxes", tmp_path / "ducts", "--labels", write_table(tmp_path / "l.csv", labels)
    assert "The detector was neither trained nor applied" in cluster("run", tmp_path / "archive", *given).stderr
    assert ("train_detector", "done") not in cluster.jobs()

    cluster.set(detector=json.dumps({"preset": "cpu", "epochs": 7, "folds": 2}))
    first = cluster.start("worker", "gpu", log=tmp_path / "gpu.log")
    wait_until(lambda: "ready" in (tmp_path / "gpu.log").read_text())
    run = cluster.start(
        "run", tmp_path / "archive", "--boxes", write_table(tmp_path / "b.csv", boxes), log=tmp_path / "log"
    )
    (progress,) = wait_until(lambda: cluster.status()["training"])
    cluster.kill(first)
    assert cluster.workspace.with_name("store").joinpath(f"checkpoints/{progress['job']}.safetensors").exists()
    cluster.start("worker", "gpu", log=tmp_path / "second.log")
    assert run.wait(280) == 0
    assert "goes on with" in (tmp_path / "second.log").read_text()
    assert "A random forest on the clinical variables (1)" in (cluster.workspace / "report.html").read_text()

    tested = {row["patient_id"]: row for row in cluster.export("predictions") if row["split"] == "test"}
    shares = [float(tested[f"P{number}"]["probability"]) for number in range(16, 20)]
    assert min(shares[1::2]) > max(shares[::2])
    assert {(row["task"], row["call"] in ("0", "1")) for row in tested.values()} == {("bdtt", True)}
    best = max(
        (r for r in cluster.export("detections") if r["patient_id"] == "P17"), key=lambda r: float(r["confidence"])
    )
    centre = [(float(best[f"{axis}0_mm"]) + float(best[f"{axis}1_mm"])) / 2 for axis in "xyz"]
    assert np.linalg.norm(centres["P17"] - centre, axis=1).min() < 2
    assert "no job was needed" in cluster("run", tmp_path / "archive").stderr
    assert "FROC on train" in (cluster.workspace / "report.html").read_text()

    cluster("send", "P17", "--out", tmp_path / "sent")
    (file,) = (tmp_path / "sent").rglob("*.dcm")
    ducts = [group.roi for group in highdicom.sr.srread(file).content.get_planar_roi_measurement_groups()]
    assert errors_in(file) == []
    assert any(np.allclose(each.value[[0, 2]].ravel(), [float(best[edge]) for edge in EDGES]) for each in ducts)

    cluster("models", "export", "--out", tmp_path / "model")
    (elsewhere := Hepaflow(tmp_path / "elsewhere"))("run", tmp_path / "archive/17")
    elsewhere("models", "import", tmp_path / "model")
    assert [float(row["probability"]) for row in elsewhere.export("predictions")] == [shares[1]]
    with elsewhere:  # It has no boxes of its own.
        elsewhere.set(broker_url=cluster.redis.url.removesuffix("/0") + "/1")
        for queue in "cpu", "gpu":
            elsewhere.start("worker", queue, "--slots", 1, log=(log := tmp_path / f"{queue}-elsewhere.log"))
            wait_until(lambda log=log: "ready" in log.read_text())
        elsewhere("run", tmp_path / "archive/19")
    assert [float(row["probability"]) for row in elsewhere.export("predictions")] == shares[1::2]


def test_a_slice_with_a_refused_box_is_not_taught_as_empty():
    study = {
        "region": [0, 4],
        "complete": True,
        "boxes": {"0": [[1, 1, 5, 5]], "1": [[1, 1, 5, 5]]},
        "doubtful": [1, 2],
    }
    assert _known(study) == {0: [[1, 1, 5, 5]], 3: []}


def coco(folder, marks):
    images = [{"id": n, "file_name": name, "patient_id": "P1"} for n, name in enumerate(marks)]
    boxes = [(n, box) for n, own in enumerate(marks.values()) for box in own]
    annotations = [{"image_id": n, "category_id": 1, "bbox": [a, b, c - a, d - b]} for n, (a, b, c, d) in boxes]
    (folder / "coco.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    return [folder / "coco.json"]


def voc(folder, marks):
    (folder / "Annotations").mkdir()
    for name, own in marks.items():
        box = "<object><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
        objects = "".join(box.format(a + 1, b + 1, c, d) for a, b, c, d in own)
        text = f"<annotation><filename>{name}</filename><patient_id>P1</patient_id>{objects}</annotation>"
        (folder / f"Annotations/{name}.xml").write_text(text)
    return [folder / "Annotations/a.png.xml", "--boxes", folder / "Annotations"]


def table(folder, marks):
    rows = [
        {"image": name, "patient": "P1", **dict(zip(EDGES, box, strict=False))}
        for name, own in marks.items()
        for box in own or [()]
    ]
    return [write_table(folder / "boxes.csv", rows)]


@pytest.mark.parametrize("write", [coco, voc, table])
def test_each_format_gives_the_same_boxes_and_problems(hepaflow, tmp_path, write):
    (tmp_path / "images").mkdir()
    marks = {
        "a.png": [(3, 4, 20, 30)],
        "b.jpg": [],
        "c.png": [(5, 5, 5, 9), (30, 30, 65, 40)],
        "gone.png": [(1, 1, 5, 5)],
    }
    for name in list(marks)[:3]:
        Image.new("L", (64, 48)).save(tmp_path / "images" / name)
    assert "needs 4" in hepaflow("run", *write(tmp_path, marks), "--models", "detector").stderr
    assert json.loads(hepaflow.ask("SELECT marks FROM markings"))["slices"] == {"0": [[3, 4, 20, 30]], "1": []}
    assert json.loads(hepaflow.ask("SELECT marks FROM markings"))["doubtful"] == [2, 2]
    assert hepaflow.problems() == {"box-empty": 1, "box-outside": 1, "image-missing": 1, "too-few-patients": 1}
