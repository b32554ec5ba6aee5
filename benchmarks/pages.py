"""The web pages on 20,000 studies with predictions, among which `hcc-007` has real images."""

import statistics
import time

import requests

from benchmarks.retraining import large_workspace
from benchmarks.timing import duration, header, row
from tests.public import DATA, unpacked
from tests.servers import free_port
from tests.users import wait_until, write_table


def add_real_study(hepaflow):
    hepaflow("run", archive := unpacked("hcc-007/dicom.tar.xz"), "--models", "")
    series = next(each["series_uid"] for each in hepaflow.export("stacks") if each["acquisition"] == "3")
    masks = [{"mask": DATA / "hcc-007/rough-tumour-mask.nii.gz", "series_uid": series, "acquisition": 3}]
    phases = [each | {"phase": each["suggestion"]} for each in hepaflow.export("protocols")]
    sheets = (write_table(hepaflow.workspace / f"{name}.csv", rows) for name, rows in (("m", masks), ("p", phases)))
    hepaflow("run", archive, "--masks", next(sheets), "--phases", next(sheets), "--models", "")


def main():
    with large_workspace(taught=1000, before=add_real_study) as hepaflow, requests.Session() as client:
        hepaflow("train", "lsr")
        hepaflow("predict")
        hepaflow("report")
        address = f"http://127.0.0.1:{(port := free_port())}"
        hepaflow.start("web", "--port", port, web_password="benchmark")
        wait_until(lambda: client.post(f"{address}/login", {"name": "hepaflow", "password": "benchmark"}), OSError)
        study, stack, protocol = (
            hepaflow.ask(f"SELECT {what} FROM stacks JOIN studies ON studies.id = study_id WHERE acquisition = 3")
            for what in ("study_id", "stacks.id", "protocol")
        )

        def seconds(path):
            began = time.perf_counter()
            client.get(address + path).raise_for_status()
            return time.perf_counter() - began

        header("Page", "First visit", "Median of 20", "Slowest of those")
        pages = {
            "Overview": "/",
            "Worklist": "/studies",
            "Worklist, page 300": "/studies?page=300",
            "Worklist, a search": "/studies?q=p123&show=positive&split=test",
            "Study": f"/studies/{study}",
            "Review": "/review",
            "Protocol": f"/protocols/{protocol}",
            "Models": "/models",
            "Report": "/report",
            "A slice of 512 × 512, each a new one": f"/stacks/{stack}/slices/{{}}",
        }
        for name, path in pages.items():
            first, *others = (seconds(path.format(20 + n)) for n in range(21))
            row(name, *map(duration, (first, statistics.median(others), max(others))))
