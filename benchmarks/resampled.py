"""The default 788 features on a 1 mm grid, for real liver tumours, beside pyradiomics."""

from functools import partial

import hepaflow
from benchmarks.lesions import cropped
from benchmarks.peer_run import extractor_for
from benchmarks.timing import duration, header, race, row, verdict
from tests.public import REFERENCE, case


def main():
    extractor = extractor_for(REFERENCE / "ct.yaml")
    header("Tumour", "hepaflow", "pyradiomics", "Ratio", "pyradiomics on a crop", "Ratio")
    for name in "ircadb-17/livertumor1", "ircadb-17/livertumor2", "hcc-007/acquisition-3":
        image, mask = case(name)
        ours, whole, crop = race(
            partial(hepaflow.extract, image, mask),
            partial(extractor.execute, image, mask),
            partial(extractor.execute, *cropped(image, mask, margin=20)),
            seconds=12,
        )
        row(name, duration(ours), duration(whole), verdict(whole / ours, 60), duration(crop), verdict(crop / ours, 10))
