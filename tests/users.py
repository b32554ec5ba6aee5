"""Driving the `hepaflow` command as a user does, and small cohorts to drive it with."""

import contextlib
import csv
import io
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import SimpleITK as sitk

COMMAND = str(Path(sys.executable).with_name("hepaflow"))


class Hepaflow(contextlib.ExitStack):
    def __init__(self, workspace, **settings):
        super().__init__()
        self.workspace, self.command = workspace, (COMMAND,)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("HEPAFLOW_")}
        # Most tests' images are no livers, so the slow steps that look for one are off unless a test asks.
        self.set(
            **{"workspace": workspace, "night_at": "never", "segmenter": "none", "phases_from_pixels": False} | settings
        )

    def set(self, **settings):
        self.env |= _variables(settings)

    def define(self, text):
        self.workspace.mkdir(exist_ok=True)
        (self.workspace / "hepaflow.toml").write_text(text)

    def unset(self, *names):
        for name in names:
            del self.env[f"HEPAFLOW_{name.upper()}"]

    def __call__(self, *arguments, ok=True, **settings):
        result = subprocess.run(
            [*self.command, *map(str, arguments)],
            env=self.env | _variables(settings),
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode == 0) == ok, result.stderr
        return result

    def start(self, *arguments, log=os.devnull, command=None, **settings):
        with Path(log).open("w") as output:
            process = subprocess.Popen(
                [*(self.command if command is None else command), *map(str, arguments)],
                env=self.env | _variables(settings),
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background shell ignores it.
            )
        self.callback(process.wait)
        self.callback(_kill_group, process.pid)
        return process

    def kill(self, process):
        _kill_group(process.pid)

    def export(self, what, *options):
        return list(csv.DictReader(io.StringIO(self("export", what, *options).stdout)))

    def ask(self, query):
        """One value straight from SQLite, for when `status` is too slow. None until the tables are there."""
        with contextlib.suppress(sqlite3.OperationalError):
            address = f"file:{self.workspace}/hepaflow.sqlite?mode=ro"
            with contextlib.closing(sqlite3.connect(address, uri=True)) as connection:
                return connection.execute(query).fetchone()[0]

    def status(self):
        return json.loads(self("status", "--json").stdout)

    def jobs(self):
        return Counter((row["kind"], row["state"]) for row in self.export("jobs"))

    def problems(self):
        return Counter(row["code"] for row in self.export("problems"))


def _variables(settings):
    return {f"HEPAFLOW_{name.upper()}": str(value) for name, value in settings.items()}


def features_of(row):
    return {name: float(value) for name, value in list(row.items())[4:]}


def _kill_group(pid):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def wait_until(condition, ignoring=(), seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(ignoring):
            if result := condition():
                return result
        time.sleep(0.05)
    raise TimeoutError(condition)


def image_of(voxels, spacing=(0.9, 0.9, 2.0), origin=(0.0, 0.0, 0.0)):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    return image


def small_case(seed, brightness=0.0):
    generator = np.random.default_rng(seed)
    z, y, x = np.ogrid[-5:5, -9:9, -10:10]
    inside = (2 * z) ** 2 + y**2 + x**2 < generator.uniform(16, 45)
    voxels = generator.normal(60, 20, inside.shape) + inside * (brightness + generator.normal(0, 10))
    return image_of(voxels.astype(np.int16)), image_of(inside.astype(np.uint8))


def write_table(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_cohort(folder, patients, phases=(None,), contrast=40):
    """Manifest rows for patients with one lesion each. Every other one is an HCC, and brighter."""
    rows = []
    for number in range(patients):
        name, hcc = f"SECRET{number:03}", number % 2
        for index, phase in enumerate(phases):
            image, mask = small_case([number, index], contrast * hcc)
            files = {"image": f"{name}-{index}.nii.gz", "mask": f"{name}-{index}-mask.nrrd"}
            sitk.WriteImage(image, folder / files["image"])
            sitk.WriteImage(mask, folder / files["mask"])
            rows.append(
                {"patient_id": name, "lesion_id": 1, **files, "diagnosis": hcc} | ({"phase": phase} if phase else {})
            )
    return rows
