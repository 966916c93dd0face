"""The page, in a real browser."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from budwood import Model

MARKUP = '<img src=x onerror="document.title=1"> & </script>'
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *("--use-fake-device-for-media-stream=fps=5", "--use-fake-ui-for-media-stream"),
]
DROP = """(zone, bytes) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.png"));
    zone.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS)
        yield browser.new_page(viewport={"width": 1000, "height": 700})
        browser.close()


@pytest.fixture
def visit(tab, serve):
    """Opens a server's page, and fails on a script error, a breach of policy or a foreign fetch."""
    faults, fetched, servers = [], [], []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda line: "Content Security Policy" in line.text and faults.append(line),
        "request": lambda request: fetched.append(request.url.removeprefix("blob:")),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(path="/", **settings):
        servers.append(str(serve(**settings).base_url))
        response = tab.goto(servers[-1] + path)
        assert "default-src 'none'" in response.headers["content-security-policy"]
        return tab

    yield open_page
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []
    assert [url for url in fetched if not url.startswith(tuple(servers))] == []


def choose(page, button, contents):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button).click()
    chooser.value.set_files(
        [
            {"name": f"{MARKUP}{number}.png", "mimeType": "image/png", "buffer": content}
            for number, content in enumerate(contents)
        ]
    )


def test_pictures_get_labels_scores_and_unknowns_that_follow_the_model(visit, folder, unseen):
    model = Model(folder)
    known = next(each for each in unseen["brick"] if not model.predict(each)[0].unknown)
    stranger = next(each for each in unseen["gravel"] if model.predict(each)[0].unknown)
    [expected] = model.predict(known)
    page = visit()
    expect(page.locator("#experts h3")).to_have_text(["digits", "textures"])
    expect(page.locator(".chip")).to_have_text(["0", "1", "2", "brick", "grass"])

    choose(page, "Choose pictures", [stranger, b"no picture"])
    page.locator("#drop").evaluate(DROP, list(known))
    cards = page.locator(".card")
    expect(cards.locator("h3")).to_have_text([expected.label, "Unknown"])
    expect(cards.first.locator(".score")).to_have_text([f"{c.score:.0%}" for c in expected.top])
    expect(cards.last).to_contain_text("not an image")
    expect(page.locator(".teaching:visible")).to_have_count(0)

    model.rename(expected.label, MARKUP)
    expect(cards.first.locator("h3")).to_have_text(MARKUP)
    expect(page.locator("#revisions li").first).to_contain_text(f"to '{MARKUP}'")
    expect(page.locator("img")).to_have_count(3)
    assert page.title() == "budwood"


def test_a_class_is_added_with_progress_then_a_correction_and_both_are_undone(
    visit, folder, unseen, held_lesson
):
    page = visit(teach=True)
    job, chips = page.get_by_role("status"), page.locator(".chip")
    page.get_by_label("Class", exact=True).fill(MARKUP)
    page.get_by_label("Expert").fill("textures")
    choose(page, "Add pictures", unseen["gravel"][:7])
    page.locator("#examples button").last.click()
    page.get_by_role("button", name="Teach 6 pictures").click()
    expect(job).to_contain_text("6 of 6")
    page.reload()
    expect(job.locator("progress")).to_have_attribute("value", "1")
    held_lesson.set()
    expect(job).to_contain_text(f"Learned 6 pictures. New class: “{MARKUP}”.")
    expect(chips.last).to_have_text(MARKUP)

    page.locator("#drop").evaluate(DROP, list(unseen["gravel"][0]))
    page.get_by_text("Relabel", exact=True).click()
    page.get_by_label("Right class").fill("grass")
    page.keyboard.press("Enter")
    expect(job).to_contain_text("Corrected 1 picture.")
    expect(page.locator("#summary")).to_contain_text("revision 4")
    job.get_by_role("button", name="Undo").click()
    expect(page.locator("#summary")).to_contain_text("revision 3")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Undo the latest").click()
    page.once("dialog", lambda dialog: dialog.accept() if "revision 3" in dialog.message else None)
    page.get_by_role("button", name="Undo the latest").click()
    expect(chips).to_have_count(5)
    assert Model(folder).info().revision == 2


def test_a_dropped_folder_is_searched_and_a_vanished_file_is_named(visit, folder, unseen, tmp_path):
    (inner := tmp_path / "dropped" / "inner").mkdir(parents=True)
    for path in (inner / "a.png", inner.parent / "b.png", inner / ".hidden"):
        path.write_bytes(unseen["brick"][0])
    page = visit()
    data = {"items": [], "files": [str(inner.parent)], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 200, "data": data})
    expect(page.locator(".card .answer")).to_have_count(2)

    (inner / "a.png").unlink()
    Model(folder).rename("brick", "wall")
    expect(page.locator(".card .error")).to_contain_text("a.png cannot be read")


def test_the_webcam_is_answered_live_and_teaches_with_the_token(visit, folder):
    page = visit(teach=True, token="secret")
    page.get_by_role("button", name="Use the webcam").click()
    expect(page.locator("#live .score").first).to_have_text(re.compile(r"\d+%"))
    page.get_by_role("button", name="Keep this picture").click()
    page.get_by_role("button", name="Add it to the lesson").click()
    expect(page.locator(".card .answer")).to_be_visible()
    expect(page.locator("#examples img")).to_have_count(1)
    page.get_by_role("button", name="Stop the webcam").click()
    expect(page.locator("video")).to_be_hidden()

    page.get_by_label("Class", exact=True).fill("me")
    page.get_by_role("button", name="Teach 1 picture").click()
    expect(page.get_by_role("status")).to_contain_text("Enter the server's token")
    page.get_by_label("Token").fill("secret")
    page.get_by_role("button", name="Teach 1 picture").click()
    expect(page.get_by_role("status")).to_contain_text("New class: “me”")
    assert "me" in Model(folder).info().classes


def test_the_reference_describes_every_route(visit):
    page = visit("/docs", teach=True)
    routes = ["POST /predict", "GET /health", "GET /info", "POST /teach", "POST /undo", "GET /job"]
    expect(page.locator("h2")).to_contain_text([*routes, "Prediction"])
    expect(page.locator("section").first).to_contain_text("unknown_rate")
    schema = page.request.get(page.url.replace("docs", "openapi.json")).json()
    for path in ("/predict", "/teach"):
        assert list(schema["paths"][path]["post"]["requestBody"]["content"]) == [
            "multipart/form-data"
        ]
