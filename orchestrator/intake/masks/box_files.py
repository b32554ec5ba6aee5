"""Boxes from CSV or Excel, COCO JSON and Pascal VOC, all as rows of one table."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree

from hepaflow.orchestrator.intake.tables.cells import relative_path
from hepaflow.orchestrator.intake.tables.sheets import Columns, Row, has_columns, read_sheet
from hepaflow.workers.errors import InputError
from hepaflow.workers.limits import MAX_TABLE_BYTES, check_bytes

EDGES = "x0", "y0", "x1", "y1"
COLUMNS = Columns(
    {
        "sop_uid": ("sop_instance_uid",),
        "image": ("file_name", "picture"),
        "patient_id": ("patient",),
        "study_id": ("study",),
        **{edge: (other,) for edge, other in zip(EDGES, ("xmin", "ymin", "xmax", "ymax"), strict=True)},
        "complete": ("fully_annotated",),
        "bdtt": (),
        "split": (),
    },
    needed=(("sop_uid", "image"), *((edge,) for edge in EDGES)),
)


def holds_boxes(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() in (".json", ".xml") or has_columns(path, COLUMNS))


def read_boxes(path: Path) -> list[Row]:
    """A folder gives its VOC files. Paths are relative to the file's folder, or to the folder itself."""
    rows: list[Row] = []
    for file in sorted(path.rglob("*.[xX][mM][lL]")) if path.is_dir() else [path]:
        if (reader := {".json": _coco, ".xml": _voc}.get(file.suffix.lower())) is None:
            return read_sheet(file, COLUMNS)
        check_bytes(file, "file of boxes", MAX_TABLE_BYTES)
        try:
            rows += reader(file)
        except (ValueError, LookupError, TypeError, AttributeError, ElementTree.ParseError) as error:
            reason = f"{file.name} is not valid {reader.__name__[1:].upper()} ({type(error).__name__}: {error})."
            raise InputError("table-unreadable", reason, "Export it again.") from None
    return rows


def _coco(file: Path) -> Iterator[Row]:
    content, boxes = json.loads(file.read_bytes()), defaultdict(list)
    if len({each.get("category_id") for each in content["annotations"]}) > 1:
        raise ValueError("it has several categories, and only ducts may be marked")
    for annotation in content["annotations"]:
        x, y, width, height = annotation["bbox"]
        boxes[annotation["image_id"]].append((x, y, x + width, y + height))
    for number, image in enumerate(content["images"], 1):
        yield from _rows(f"{file.name} image {number}", image["file_name"], image, boxes.pop(image["id"], []))
    if boxes:
        raise ValueError(f"annotations name {len(boxes)} images that it does not list")


def _voc(file: Path) -> Iterator[Row]:
    root = ElementTree.parse(file).getroot()
    # VOC counts pixels from 1, and includes its far edges. Some tools write a 0 all the same.
    edges = [
        [float(box.findtext(name, "")) for name in ("xmin", "ymin", "xmax", "ymax")]
        for box in root.iterfind("object/bndbox")
    ]
    boxes = [(a - (a >= 1), b - (b >= 1), c, d) for a, b, c, d in edges]
    return _rows("a VOC file", root.findtext("filename", ""), {child.tag: child.text for child in root}, boxes)


def _rows(place: str, name: str, fields: dict[str, Any], boxes: list[Any]) -> Iterator[Row]:
    """A file that is named by a UID stands for that DICOM slice."""
    cells = {key: str(fields[key]).strip() for key in ("patient_id", "study_id", "sop_uid") if fields.get(key)}
    stem = PurePosixPath(relative_path(name)).name.rpartition(".")[0]
    cells |= {"sop_uid": stem} if stem.count(".") > 3 and stem.replace(".", "").isdecimal() else {"image": name}
    for box in boxes or [()]:
        yield Row(place, cells | dict(zip(EDGES, map(str, box), strict=False)))
