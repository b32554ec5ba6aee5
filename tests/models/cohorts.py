"""Cohorts whose signal is chosen for each phase and split, measured with a few features."""

import SimpleITK as sitk

from tests.users import small_case, write_table

PARAMS = "featureClass: {firstorder: [Mean, Median, Variance], shape: [MeshVolume]}"
SPLITS = "train", "train", "validation", "test"


def write_patients(folder, numbers, contrasts):
    """Manifest rows. `contrasts` gives, for each phase, how much brighter an HCC is: always, or by split."""
    rows = []
    for number in numbers:
        hcc, split = number % 2, SPLITS[number // 2 % len(SPLITS)]
        for index, (phase, contrast) in enumerate(contrasts.items()):
            image, mask = small_case(
                [number, index], hcc * (contrast[split] if isinstance(contrast, dict) else contrast)
            )
            files = {"image": f"{number}-{phase}.nrrd", "mask": f"{number}-{phase}-mask.nrrd"}
            sitk.WriteImage(image, folder / files["image"])
            sitk.WriteImage(mask, folder / files["mask"])
            rows.append({"patient_id": f"P{number:03}", "phase": phase, **files, "diagnosis": hcc, "split": split})
    return rows


def inverted(rows, split):
    return [row | {"diagnosis": 1 - row["diagnosis"]} if row["split"] == split else row for row in rows]


def give(hepaflow, rows, command="run"):
    """Write the manifest, take it in by that command, and return the summary."""
    folder = hepaflow.workspace.parent
    (folder / "params.yaml").write_text(PARAMS)
    arguments = write_table(folder / "m.csv", rows), "--params", folder / "params.yaml"
    return hepaflow(command, *(arguments if command == "run" else ())).stderr


def by_version(hepaflow, *columns):
    return {int(row["version"]): tuple(row[name] for name in columns) for row in hepaflow.export("models")}
