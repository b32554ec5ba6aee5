"""The web pages, in Chromium."""

import io
import json
import re
import sys

import numpy as np
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect

from hepaflow.orchestrator.settings import load_settings
from hepaflow.orchestrator.web.server import make_app
from hepaflow.orchestrator.workspace import open_site
from tests.archives import NAMED, write_mask, write_study
from tests.public import DATA, unpacked
from tests.servers import free_port
from tests.users import wait_until, write_cohort, write_table

HOSTILE = '"><img src=x onerror=alert(1)>'

expect.set_options(timeout=120_000)


def serve(hepaflow):
    address = f"http://127.0.0.1:{(port := free_port())}"
    hepaflow.start("web", "--port", port, log=hepaflow.workspace.with_name("web.log"))
    wait_until(lambda: requests.get(f"{address}/login").ok, requests.ConnectionError)
    return address


def log_in(browser, address, name, password):
    page = browser.new_page(base_url=address, viewport={"width": 1400, "height": 1000})
    page.set_default_timeout(120_000)
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("request", lambda request: request.url.startswith((address, "data:")) or page.faults.append(request.url))
    page.goto("/")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    press(page, "button", "Log in")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    return page


def new_user(hepaflow, name="ada"):
    return name, hepaflow("users", "add", name).stdout.strip()


def press(page, role, name):
    """A click returns when the next page begins to arrive. This returns when all of it has, and its script has run."""
    with page.expect_event("load"):
        page.get_by_role(role, name=name).first.click()


def correct(hepaflow, page, button):
    """Until the page shows the result. Its question, whether work goes on, gets through only when that has ended."""
    page.route("/working", lambda route: settle(hepaflow) or route.continue_(), times=1)
    press(page, "button", button)
    expect(page.locator("#working[hidden]")).to_be_attached()
    page.wait_for_load_state()
    assert not hepaflow.ask("SELECT max(summary) FROM runs WHERE state = 'failed'")


def settle(hepaflow):
    wait_until(lambda: hepaflow.ask("SELECT count(*) FROM runs WHERE state = 'running'") == 0)


def outlined(page, image):
    """How many pixels have an outline's colour."""
    pixels = np.array(Image.open(io.BytesIO(page.request.get(image.get_attribute("src")).body())))
    return int((pixels == (255, 214, 10)).all(axis=2).sum())


@pytest.mark.public_data
def test_naming_a_real_study_s_phases_and_scrolling_it(hepaflow, browser, tmp_path):
    hepaflow("run", archive := unpacked("hcc-007/dicom.tar.xz"))
    row = {
        "mask": DATA / "hcc-007/rough-tumour-mask.nii.gz",
        "series_uid": hepaflow.export("stacks")[2]["series_uid"],
        "acquisition": 3,
    }
    hepaflow("run", archive, "--masks", write_table(tmp_path / "masks.csv", [row]))
    page = log_in(browser, serve(hepaflow), "hepaflow", (hepaflow.workspace / "passwords/web").read_text().strip())
    expect(page.get_by_text("phase-unknown")).to_be_visible()
    press(page, "link", "Review")
    press(page, "link", "P-")
    assert [each.input_value() for each in page.get_by_role("combobox").all()] == ["unenhanced", "arterial", "venous"]
    page.screenshot(path=tmp_path / "protocol.png")
    correct(hepaflow, page, "Name the passes")
    assert page.get_by_text("features in arterial, venous").is_visible()
    assert [row["phase"] for row in hepaflow.export("features")] == ["arterial", "venous"]

    def slices():
        return [int(re.search(r"\d+", each.inner_text())[0]) for each in page.locator("figcaption output").all()]

    arterial, venous = page.get_by_alt_text("arterial"), page.get_by_alt_text("venous")
    expect(venous).to_have_attribute("src", re.compile("slices"))
    assert min(outlined(page, arterial), outlined(page, venous)) > 500
    page.screenshot(path=tmp_path / "study.png", full_page=True)
    before = slices()
    venous.hover()
    for _ in range(5):
        page.mouse.wheel(0, 100)
    expect(venous).to_have_attribute("src", re.compile(f"/{before[2] - 6}\\?"))
    assert (slices()[1:], slices()[0] < before[0]) == ([each - 5 for each in before[1:]], True)
    page.get_by_label("Outlines and ducts").uncheck()
    expect(venous).to_have_attribute("src", re.compile("false"))
    assert outlined(page, venous) == 0

    ignoring = [row | {"phase": "ignored"} for row in hepaflow.export("protocols", "--all")[1:]]
    hepaflow("run", archive, "--phases", write_table(tmp_path / "phases.csv", ignoring))
    assert ([row["phase"] for row in hepaflow.export("features")], page.faults) == (["arterial", "venous"], [])


def test_correcting_labels_and_masks_and_rolling_a_model_back(hepaflow, browser, tmp_path):
    rows = write_cohort(tmp_path, 120, contrast=100)
    rows[1]["patient_id"] = rows[1]["lesion_id"] = HOSTILE
    rows[1]["split"] = "train"
    hepaflow("run", manifest := write_table(tmp_path / "m.csv", rows))
    first, address = hepaflow.export("predictions"), serve(hepaflow)
    page = log_in(browser, address, *(user := new_user(hepaflow)))
    press(page, "link", "Worklist")
    ranked = [
        each["scores"]["lsr"]["score"] for each in requests.get(f"{address}/api/studies", auth=user).json()["studies"]
    ]
    assert ranked == sorted((float(row["probability"]) for row in first), reverse=True)[:50]
    assert requests.get(f"{address}/api/studies", {"q": "%"}, auth=user).json()["studies"] == []
    page.get_by_label("Search").fill("<IMG")
    press(page, "button", "Show")
    press(page, "link", HOSTILE)
    expect(page.get_by_text("What drove it")).to_be_visible()
    assert page.locator("img[src=x]").count() == 0

    correct(hepaflow, page, "Not known")
    hepaflow("run", manifest)
    assert hepaflow.export("lesions")[0]["diagnosis"] == ""
    assert HOSTILE not in {row["patient_id"] for row in hepaflow.export("training")}
    assert {row["version"] for row in hepaflow.export("predictions")} == {"2"}
    study = page.url

    page.goto("/models")
    correct(hepaflow, page, "Roll back version 2")
    expect(page.get_by_text("Rolled back to version 1.")).to_be_visible()
    assert (hepaflow.export("predictions"), hepaflow.export("decisions")[-1]["who"]) == (first, "ada")
    press(page, "link", "The report")
    expect(page.get_by_role("heading", name="hepaflow report")).to_be_visible()

    page.goto(study)
    correct(hepaflow, page, "Reject")
    assert (len(hepaflow.export("predictions")), len(hepaflow.export("features"))) == (119, 119)
    assert [(row["who"], row["topic"], row["value"]) for row in hepaflow.export("reviews")] == [
        ("ada", "diagnosis", "unknown"),
        ("ada", "mask", "rejected"),
    ]
    assert (page.faults, "SECRET" in hepaflow.workspace.with_name("web.log").read_text()) == ([], False)


def test_correcting_a_target_of_the_user_s_own(hepaflow, browser, tmp_path):
    rows = [row | {"MVI": row["diagnosis"], "split": "train"} for row in write_cohort(tmp_path, 24, contrast=100)]
    hepaflow.define('[targets.mvi]\ncolumn = "MVI"')
    hepaflow("run", manifest := write_table(tmp_path / "m.csv", rows))
    page = log_in(browser, serve(hepaflow), *new_user(hepaflow))
    page.goto("/studies/2")
    expect(page.get_by_text("Log-odds of mvi")).to_be_visible()
    correct(hepaflow, page, "Not mvi")
    page.screenshot(path=tmp_path / "study.png", full_page=True)
    hepaflow("run", manifest)
    assert [(row["diagnosis"], row["mvi"]) for row in hepaflow.export("lesions")[1:4:2]] == [("1", "0"), ("1", "1")]
    assert [(row["topic"], row["value"]) for row in hepaflow.export("reviews")] == [("mvi", "no")]
    correct(hepaflow, page, "Back to the sheet")
    assert (hepaflow.export("lesions")[1]["mvi"], page.faults) == ("1", [])


def test_an_automatic_mask_is_learned_from_once_accepted_and_until_it_changes(hepaflow, browser, tmp_path):
    lesion = write_study(tmp_path / "archive", "P1", descriptions=[f"{each} {HOSTILE}" for each in NAMED])[1][1]
    hepaflow.set(learn_from="reviewed")
    copy = "import shutil, sys; shutil.copy(sys.argv[1], sys.argv[3])"
    hepaflow.set(
        segmenter=json.dumps(
            [sys.executable, "-c", copy, str(write_mask(tmp_path / "m.nii.gz", lesion)), "{image}", "{mask}"]
        )
    )
    hepaflow(
        "run",
        tmp_path / "archive",
        "--labels",
        write_table(tmp_path / "l.csv", [{"patient_id": "P1", "diagnosis": "HCC"}]),
    )

    def state():
        (row,) = hepaflow.export("lesions")
        return row["diagnosis"], row["split"], row["verdict"]

    assert state() == ("", "", "")
    page = log_in(browser, serve(hepaflow), *new_user(hepaflow))
    page.goto("/review")
    press(page, "link", "1 automatic mask waits")
    press(page, "link", "P1")
    assert (page.locator("img[src=x]").count(), page.locator("[data-view]").count()) == (0, 3)
    correct(hepaflow, page, "Accept")
    assert state() == ("1", "train", "accepted")
    write_mask(tmp_path / "m.nii.gz", np.roll(lesion, 3, axis=2))
    hepaflow("run", tmp_path / "archive")
    assert state() == ("", "", "")
    press(page, "button", "Accept")
    expect(page.get_by_role("alert")).to_contain_text("The mask has changed")


def test_without_a_login_every_route_refuses_and_changes_need_their_own_form(hepaflow, tmp_path):
    hepaflow("run", write_table(tmp_path / "m.csv", write_cohort(tmp_path, 1)))
    address, settings = serve(hepaflow), load_settings(hepaflow.workspace)
    paths = make_app(settings, site := open_site(settings)).openapi()["paths"]
    site.engine.dispose()
    routes = [(method, re.sub(r"{\w+}", "1", path)) for path in paths for method in paths[path] if path != "/login"]
    assert len(routes) > 20
    for method, path in *routes, ("get", "/docs"), ("get", "/openapi.json"):
        answer = requests.request(method, address + path)
        assert (answer.status_code, "SECRET" in answer.text) == (401, False), path

    shared = {"name": "hepaflow", "password": (hepaflow.workspace / "passwords/web").read_text().strip()}
    with requests.Session() as client:
        answer = client.post(f"{address}/login", shared | {"then": "//elsewhere.invalid"}, allow_redirects=False)
        assert (answer.headers["location"], "HttpOnly" in answer.headers["set-cookie"]) == ("/", True)
        token = re.search(r'name="token" value="(.+?)"', client.get(f"{address}/studies/1").text)[1]
        for path in (path for method, path in routes if method == "post" and path != "/logout"):
            assert client.post(address + path, {"answer": "yes"}).status_code == 403, path
            for header in {"Origin": "http://127.0.0.1:1"}, {"Sec-Fetch-Site": "same-site"}:
                assert client.post(address + path, {"answer": "yes", "token": token}, headers=header).status_code == 403
        assert hepaflow.export("reviews") == []
        asked = (
            "/studies/9",
            "/stacks/1/slices/99",
            "/studies?page=0",
            f"/studies/{2**70}",
            "/protocols/%00",
            "/api/studies/1",
        )
        assert [client.get(address + path).status_code for path in asked] == [404, 404, 422, 422, 404, 200]

        user = new_user(hepaflow)
        assert (client.get(address).status_code, client.post(f"{address}/login", shared).status_code) == (401, 401)
    statuses = [
        requests.get(f"{address}/api/overview", auth=each).status_code for each in (user, *[("ada", "x")] * 10, user)
    ]
    assert statuses == [200] + [401] * 11
    hepaflow("users", "remove", "ada")
    assert requests.post(f"{address}/login", shared).status_code == 401
