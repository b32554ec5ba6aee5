import csv
import gzip
import re
from collections import Counter, defaultdict

import pytest

from hepaflow.workers.imaging.phases import phase_in
from tests.public import DATA


@pytest.mark.parametrize(
    ("phase", "descriptions"),
    [
        ("unenhanced", "Recon 2: PRE LIVER|AP w/o|Non_Contrast|LIVER C-|Abd Native 5.0 B30f"),
        ("arterial", "Late art. phase|ARTERIAL_PHASE|F.TĘTNICZA|LIVER (THIN ART)"),
        ("venous", "P.Venous|70 sec AP|VenousPhase|PV ABD/PEL|Portal"),
        ("delayed", "3 MIN DELAY|180 Sec|Equilibrium|Liver @ 10 min"),
        (
            None,
            "LIVER 3 PHASE (AP)|C-A-P|ABDOMEN W/WO|90 sec delay|Arterial - Venous|CHEST/DELAY BLADDER|PreMonitoring",
        ),
        (None, "pre-op liver|ABD w/o oral|Virtual non contrast|heart|SOFT 5s|VENOGRAM|"),
    ],
)
def test_descriptions(phase, descriptions):
    assert {text: phase_in(text) for text in descriptions.split("|")} == dict.fromkeys(descriptions.split("|"), phase)


@pytest.mark.public_data
def test_no_real_description_is_named_against_its_text():
    with gzip.open(DATA / "series-descriptions/idc_abdominal_ct_series.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    # Plain substrings, apart from the product's vocabulary.
    tells = {"arterial": "arteri", "venous": "venous|portal", "delayed": "delay", "unenhanced": "non.?con|unenh|w/o"}
    counts, studies = Counter(), defaultdict(list)
    for row in rows:
        if phase := phase_in(text := row["SeriesDescription"]):
            assert {name for name, words in tells.items() if re.search(words, text.lower())} <= {phase}, text
        counts[phase] += 1
        if int(row["instanceCount"]) >= 20 and not re.search(r"cor|sag|mip|mpr|monitor|prep", text.lower()):
            studies[row["StudyInstanceUID"], row["Manufacturer"]].append(" ".join(text.lower().split()))
    left = Counter((maker, *sorted(texts)) for (_, maker), texts in studies.items() if not all(map(phase_in, texts)))
    print(f"{len(rows) - counts[None]} of {len(rows)} series are named: {counts}")
    print(f"{left.total()} of {len(studies)} studies are left, in {len(left)} protocols.")
    print(f"The largest 20 protocols hold {sum(count for _, count in left.most_common(20))}.")
    assert counts[None] < 0.8 * len(rows)


@pytest.mark.public_data
def test_real_descriptions_agree_with_readers_of_the_images():
    with (DATA / "series-descriptions/tcga_kirc_reader_phases.csv").open() as file:
        named = [(phase, row) for row in csv.DictReader(file) if (phase := phase_in(row["SeriesDescription"]))]
    assert len(named) >= 3
    for phase, row in named:
        assert {"unenhanced": "No contrast", "delayed": "Excretory"}[phase] in row["phase_ne1"]
