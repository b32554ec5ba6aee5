"""`hepaflow compare`, and the report that shows it."""

import csv
import io
import json

import numpy as np
import pytest

from hepaflow.orchestrator.intake.tables.features import read_features
from hepaflow.workers.errors import InputError
from hepaflow.workers.learning.comparators import CLASSIFIERS, SELECTORS, held_out_scores
from tests.users import write_cohort, write_table


def compare(hepaflow, *options):
    return list(csv.DictReader(io.StringIO(hepaflow("compare", *options).stdout)))


def test_a_table_s_grid_keeps_a_patient_s_rows_together(hepaflow, tmp_path):
    """Each patient's three rows are alike, and labels are random: only a leak could beat chance."""
    chance = np.random.default_rng(0)
    rows = [
        {"Case": patient, "outcome": "bad" if patient % 2 else "good"}
        | dict(enumerate(own + chance.normal(0, 0.1, 40)))
        for patient, own in enumerate(chance.normal(size=(60, 40)))
        for _ in range(3)
    ]
    options = "--table", write_table(tmp_path / "t.csv", rows), "--target", "outcome"
    assert "--positive" in hepaflow("compare", *options, ok=False).stderr
    grid = compare(hepaflow, *options, "--positive", "bad", "--patient", "case")
    assert [(row["selector"], row["classifier"]) for row in grid] == [(s, c) for s in SELECTORS for c in CLASSIFIERS]
    assert np.mean([float(row["auc"]) for row in grid]) == pytest.approx(0.5, abs=0.1)
    assert float(compare(hepaflow, *options, "--positive", "bad", "--only", "volume")[0]["auc"]) > 0.8
    assert not hepaflow.workspace.exists()


@pytest.mark.parametrize("selector", SELECTORS)
def test_each_selector_finds_a_signal_and_sees_nothing_of_the_held_out_samples(selector):
    chance, labels = np.random.default_rng(0), np.arange(80) % 2 == 1
    table, held_out = chance.normal(size=(80, 40)), np.arange(80) >= 60
    table[:, :4] += 1.5 * labels[:, None]
    table[[3, 70], 5], table[:, 6] = np.nan, 7

    def scores():
        return held_out_scores(table, labels, np.arange(80), held_out, selector, ["lsr", "svm"])

    before = scores()
    assert all(np.mean((np.array(each["scores"]) >= 0) == labels[held_out]) >= 0.75 for each in before.values())
    table[71:], labels[60:] = 1000, True
    for name, found in scores().items():
        assert found["scores"][:11] == before[name]["scores"][:11]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ID;a;b;site;Target\n1;1,5;2;x;yes\n2;NA;3,25;y;no\n", [[1.5, 2], [np.nan, 3.25]]),
        ("Features\n\n,a,a,patient_id,Target\n0,1.5,2,7,1\n1,,3.25,8,0\n2,9,9,9,\n", [[1.5, 2], [np.nan, 3.25]]),
        ("Id,b,ID,Target\n1.5,2,7,1\n,3.25,8,0\n", [[1.5, 2], [np.nan, 3.25]]),
        ("a;b;Target\n−1,5;1\u00a0234,5;1\n\uff12;;0\n", [[-1.5, 1234.5], [2, np.nan]]),
        ('a,Target\n"1,234",1\n2.5,0\n', "decimals or thousands"),
        ("a,Target\n1,1\n<0.5,0\n", 'row 3: a "<0.5" is not a number'),
        ("a,Target\n1,1\ninf,0\n", "infinite"),
        ("a,ID,Target\n1,5,1\n2,,0\n", "row 3 names no patient"),
        ("site,Target\nx,1\n", "no column of numbers"),
    ],
)
def test_feature_tables_as_people_save_them(tmp_path, text, expected):
    (path := tmp_path / "t.csv").write_text(text, "utf-8")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_features(path, "target", None, None)
    else:
        table = read_features(path, "target", None, None)
        assert (np.array_equal(table.values, expected, equal_nan=True), table.labels.tolist()) == (True, [True, False])


def test_the_workspace_s_comparisons_and_the_report(hepaflow, browser, tmp_path):
    rows = write_cohort(tmp_path, 44, ["arterial", "venous"])
    rows[0]["diagnosis"] = "<script>SECRET</script>"
    hepaflow("run", write_table(tmp_path / "SECRET.csv", rows))
    features = hepaflow.export("features")
    hepaflow.set(cnn=json.dumps({"epochs": 5}))
    only = [word for name in ("features", "phases", "wavelets", "volume") for word in ("--only", name)]
    found = {row["variant"]: row for row in compare(hepaflow, *only, "--backbone", "resnet18")}
    assert list(found) == [
        *("all features", "original", "wavelet", "lesion volume", "arterial", "venous"),
        *("haar", "db2", "sym4", "coif1", "bior2.2", "resnet18", "mean of LSR and resnet18"),
    ]
    assert (found["coif1"]["auc"], found["coif1"]["delong_p"]) == (found["all features"]["auc"], "1.0")
    assert float(found["lesion volume"]["auc"]) < 0.75 < float(found["all features"]["auc"])
    assert hepaflow.export("features") == features

    text = (file := hepaflow.workspace / "report.html").read_text()
    assert "None has been made" in text
    assert hepaflow("report").stdout.strip() == str(file)
    page, asked = browser.new_page(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(file.as_uri())
    assert [url for url in asked if not url.startswith("data:")] == [file.as_uri()]
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") >= 5
    for words in "1 have no usable label", "Calibration", "by volume alone", "mean of LSR", "History of", "Lesion size":
        assert words in page.inner_text("body")
    assert not any(secret in file.read_text() for secret in ("SECRET", str(tmp_path)))
    assert page.pdf().startswith(b"%PDF")
