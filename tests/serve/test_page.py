"""The page, in a real browser."""

import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from budwood import Model

MARKUP = '<img src=x onerror="document.title=1"> & </script>'
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *("--use-fake-device-for-media-stream=fps=5", "--use-fake-ui-for-media-stream"),
]
DESKTOP, PHONE = {"width": 1000, "height": 700}, {"width": 360, "height": 700}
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
        yield browser.new_page(viewport=DESKTOP)
        browser.close()


@pytest.fixture
def visit(tab, serve):
    """Opens a server's page, and fails on a script error, a breach of policy or a foreign fetch."""
    faults, fetched, servers = [], [], []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda line: "Content Security Policy" in line.text and faults.append(line),
        "dialog": lambda dialog: dialog.accept(),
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
    tab.unroute_all()
    tab.goto("about:blank")
    tab.set_viewport_size(DESKTOP)
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []
    assert [url for url in fetched if not url.startswith(tuple(servers))] == []


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def choose(page, place, button, contents):
    with page.expect_file_chooser() as chooser:
        press(place, button)
    chooser.value.set_files(as_files(contents))


def as_files(contents):
    return [
        {"name": f"{MARKUP}{number}.png", "mimeType": "image/png", "buffer": content}
        for number, content in enumerate(contents)
    ]


def drop_folder(page, folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    expect(page.locator("[role=tabpanel]:visible")).to_have_count(1)
    data = {"items": [], "files": [str(folder)], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 200, "y": 200, "data": data})


def fill_tray(page, name, contents):
    page.get_by_role("tab", name="Teach").click()
    tray = page.locator(".tray").last
    tray.get_by_label("Class").fill(name)
    choose(page, tray, "Add pictures", contents)


def relabel(page, content, name):
    page.get_by_role("tab", name="Try").click()
    page.locator("#try").evaluate(DROP, list(content))
    card = page.locator(".card").first
    card.get_by_text("Relabel", exact=True).click()
    card.get_by_label("Right class").fill(name)
    page.keyboard.press("Enter")
    return card


def tab_to(page, target):
    expect(target).to_be_visible()
    for _ in range(60):
        if target.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError("The keyboard cannot reach it.")


def classes_of(folder):
    return {expert.name: expert.classes for expert in Model(folder).info().experts}


def test_pictures_get_labels_scores_and_unknowns_that_follow_the_model(visit, folder, unseen):
    model = Model(folder)
    known = next(each for each in unseen["brick"] if not model.predict(each)[0].unknown)
    stranger = io.BytesIO()
    Image.new("RGB", (32, 32), "magenta").save(stranger, "PNG")
    [expected] = model.predict(known)
    page = visit()
    expect(page.locator("#experts h3")).to_have_text(["digits", "textures"])
    expect(page.locator(".chip")).to_have_text(["0", "1", "2", "brick", "grass"])

    choose(page, page, "Choose pictures", [stranger.getvalue(), known[:200]])
    page.locator("#try").evaluate(DROP, list(known))
    cards = page.locator(".card")
    expect(cards.locator("h3")).to_have_text([expected.label, "Unknown"])
    expect(cards.first.locator(".score")).to_have_text([f"{c.score:.0%}" for c in expected.top])
    expect(cards.last).to_contain_text(f"{MARKUP}1.png: cannot be read".replace('"', "%22"))
    expect(page.locator(".teaching:visible")).to_have_count(0)

    model.rename(expected.label, MARKUP)
    expect(cards.first.locator("h3")).to_have_text(MARKUP)
    expect(page.locator("#revisions li").first).to_contain_text(f"to '{MARKUP}'")
    expect(page.locator("img[src=x]")).to_have_count(0)
    assert page.title() == "budwood"


def test_a_folder_of_class_folders_makes_a_new_model_and_each_odd_file_is_named(
    visit, folder, unseen, tmp_path
):
    shutil.rmtree(folder)
    page = visit(teach=True, upload_bytes=4000)  # So small that the lesson goes in two parts.
    expect(page.get_by_text("Teach your first classes")).to_be_visible()
    files = {f"train/{c}/{n}.png": unseen[c][n] for c in ("0", "brick") for n in range(5)}
    files |= {"train/0/notes.txt": b"text", "train/0/.hidden": b"", "test/0/a.png": unseen["0"][9]}
    drop_folder(page, tmp_path / "dropped", files | {"train/0/-cut.png": unseen["brick"][9][:200]})
    messages = page.locator("#messages")
    expect(messages).to_contain_text("1 file with no picture: dropped/train/0/notes.txt")
    expect(messages).to_contain_text("Took the folder “train” alone")

    press(page, "Teach 11 pictures")
    expect(page.locator(".marked li")).to_contain_text(["-cut.png"])
    press(page, "Teach 10 pictures")
    expect(messages).to_contain_text("Learned 10 pictures. New classes: “0”, “brick”.")
    expect(page.locator("#revisions bdi")).to_have_text(["learned 5 images: '0', 'brick'"] * 2)
    press(page.locator(".marked"), "Remove")
    expect(page.locator(".tray img")).to_have_count(0)
    fill_tray(page, "spare", unseen["1"][:2])
    press(page, "Clear all")
    expect(page.locator(".tray img")).to_have_count(0)


def test_a_correction_waits_for_a_lesson_and_both_are_undone(visit, folder, unseen, held_lesson):
    page = visit(teach=True)
    messages, chips = page.locator("#messages"), page.locator(".chip")
    fill_tray(page, MARKUP, unseen["gravel"][:7])
    page.locator(".thumbnails button").last.click()
    page.get_by_text("Options").click()
    page.get_by_label("Expert").fill("textures")
    press(page, "Teach 6 pictures")
    expect(page.locator("#job")).to_contain_text("6 of 6")
    page.reload()
    expect(page.locator("#job progress")).to_have_attribute("value", "1")
    expect(relabel(page, unseen["gravel"][0], "grass")).to_contain_text("Waiting to learn “grass”")
    expect(page.locator("#job")).to_contain_text("Next: Teaching 1 picture")

    held_lesson.set()
    expect(messages).to_contain_text("Corrected 1 picture.")
    expect(chips.last).to_have_text(MARKUP)
    press(messages, "Undo")
    expect(page.locator("#summary")).to_contain_text("revision 3")
    press(page, "Undo the latest")
    expect(chips).to_have_count(5)
    assert Model(folder).info().revision == 2


def test_a_lesson_outlasts_a_lost_network_and_is_sent_once(visit, folder, unseen):
    page, sent = visit(teach=True), []
    expect(page.locator(".chip")).to_have_count(5)

    def lose_the_answer(route):
        sent.append(route.fetch().status)
        page.route("**/job*", lambda route: route.abort())
        route.abort()

    page.route("**/teach?*", lose_the_answer)
    fill_tray(page, "gravel", unseen["gravel"][:3])
    press(page, "Teach 3 pictures")
    expect(page.locator("#job")).to_contain_text("cannot be reached. Trying again")
    page.unroute("**/job*")
    expect(page.locator(".message:visible")).to_contain_text(["Learned 3 pictures"])
    assert (sent, Model(folder).info().revision) == ([202], 3)


def test_a_lesson_that_a_proxy_refuses_says_why_and_stays_in_its_tray(visit, unseen):
    page = visit(teach=True)
    page.route("**/teach?*", lambda route: route.fulfill(status=413, body="<h1>Too large</h1>"))
    fill_tray(page, "gravel", unseen["gravel"][:2])
    press(page, "Teach 2 pictures")
    expect(page.locator(".warning")).to_contain_text("A proxy in front of the server allows no")
    expect(page.locator("#start-lesson")).to_have_text("Teach 2 pictures")


def test_an_experts_name_is_for_one_lesson_and_a_class_needs_a_name(visit, folder, unseen):
    page = visit(teach=True)
    fill_tray(page, "   ", unseen["gravel"][:3])
    page.get_by_text("Options").click()
    page.get_by_label("Expert").fill("stones")
    press(page, "Teach 3 pictures")
    name = page.locator(".tray").get_by_label("Class")
    assert "Spaces alone" in name.evaluate("field => field.validationMessage")
    name.fill("gravel")
    press(page, "Teach 3 pictures")
    expect(page.locator("#messages")).to_contain_text("New expert: “stones”")
    expect(name).to_have_value("")
    fill_tray(page, "brick", unseen["brick"][:2])
    press(page, "Teach 2 pictures")
    expect(page.locator("#revisions li").first).to_contain_text("'brick'")
    assert classes_of(folder)["stones"] == ["gravel"]


def test_a_correction_that_does_not_turn_the_answer_says_what_would(visit, folder, unseen):
    frames = np.stack([Image.open(io.BytesIO(unseen["gravel"][0]))] * 11)
    frames[range(11), 0, range(11)] ^= 1  # As from a still camera: each differs by one pixel.
    Model(folder).learn(list(frames[:10]), ["tabby"] * 10, task="textures")
    Image.fromarray(frames[10]).save(another := io.BytesIO(), "PNG")
    card = relabel(visit(teach=True), another.getvalue(), "grass")
    expect(card).to_contain_text("It was learned as “grass”, but one picture does not outweigh")
    card.get_by_role("button", name="“tabby”").click()
    expect(card.page.get_by_label("Name", exact=True)).to_have_value("tabby")


def test_advice_for_the_command_line_names_the_pages_controls(visit, folder, unseen):
    for task in ("digits", "textures"):
        Model(folder).learn(unseen["gravel"][:1], [f"of {task}"], task=task)
    page = visit(teach=True)
    card = relabel(page, unseen["gravel"][0], "gravel")
    expect(page.locator(".warning")).to_contain_text("with “Expert” which one")
    card.get_by_label("Expert").select_option("textures")
    press(card, "Teach")
    expect(page.locator("#messages")).to_contain_text("Corrected 1 picture.")
    assert "gravel" in classes_of(folder)["textures"]


def test_the_page_says_while_unknown_is_off(visit, folder, unseen):
    Model(folder).learn(unseen["gravel"][:1], ["gravel"], task="stones")
    page = visit()
    expect(page.locator("#cautions")).to_contain_text("“Unknown” is off for 'stones'")
    Model(folder).undo()
    expect(page.locator("#cautions")).to_be_hidden()


def test_a_vanished_file_is_named(visit, folder, unseen, tmp_path):
    page = visit()
    drop_folder(page, tmp_path / "in", dict.fromkeys(("inner/a.png", "b.png"), unseen["brick"][0]))
    expect(page.locator(".card .answer")).to_have_count(2)
    (tmp_path / "in" / "inner" / "a.png").unlink()
    Model(folder).rename("brick", "wall")
    expect(page.locator(".card .error")).to_contain_text("a.png cannot be read")


def test_long_names_can_be_told_apart_on_a_phone(visit, folder, unseen):
    names = [f"Speed limit sign for roads in built-up areas, {limit}" for limit in (30, 50)]
    for old, new in zip(("brick", "grass"), names, strict=True):
        Model(folder).rename(old, new)
    page = visit(teach=True)
    page.set_viewport_size(PHONE)
    choose(page, page, "Choose pictures", unseen["brick"][:1])
    expect(page.locator(".answer li")).to_have_count(2)
    overflows = "all => all.filter(e => e.clientWidth && e.scrollWidth > e.clientWidth).length"
    assert page.locator("html, .card *, #experts *").evaluate_all(overflows) == 0


def test_classes_are_mended_by_keyboard_alone_with_the_token(visit, folder):
    page = visit(teach=True, token="secret")
    keys, chips = page.keyboard, page.locator(".chip")
    tab_to(page, chips.first)
    for key in ("ArrowRight", "Enter"):
        keys.press(key)
    keys.type("one\n")
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    keys.type("guess\n")
    expect(page.locator("#token-fault")).to_contain_text("That token is wrong")
    keys.type("secret\n")
    expect(chips).to_have_text(["0", "one", "2", "brick", "grass"])

    expect(chips.first).to_be_focused()
    keys.press("Enter")
    tab_to(page, page.get_by_role("button", name="Drop this class"))
    keys.press("Enter")
    expect(chips).to_have_count(4)
    assert classes_of(folder)["digits"] == ["one", "2"]


def test_good_parts_get_heat_maps_kept_pictures_and_a_promise(visit, folder, line):
    shutil.rmtree(folder)
    page, good = visit(teach=True), line["good"]
    fill_tray(page, "good", good[:25])
    page.get_by_label("Good parts").last.check()
    page.get_by_text("Options").click()
    page.get_by_label("Keep pictures").fill("3")
    press(page, "Teach 25 pictures")
    expect(page.locator(".chip")).to_have_text(["good · good parts"])

    fill_tray(page, "good", good[30:])
    page.get_by_text("Other uses").click()
    page.get_by_label("Precision").fill("70")
    page.get_by_label("Answers that are promised").select_option("good")
    press(page, "Promise")
    expect(page.locator("#promises")).to_contain_text("70% of accepted “good” answers are right")

    page.get_by_role("tab", name="Try").click()
    choose(page, page, "Choose pictures", [good[30], line["spot"][30]])
    cards = page.locator(".card")
    expect(cards.locator(".badge")).to_have_text(["Accepted", "Check by hand"])
    expect(cards.last.locator(".nearest img")).to_have_count(3)
    expect(cards.last).to_contain_text(re.compile(r"Unknown.*anomaly [1-9]"))
    cards.last.locator(".pictures").click()
    expect(page.locator("#picture-dialog")).to_contain_text("what is unlike the good parts")
    Model(folder).learn(good[25:27], ["good"] * 2)
    expect(cards.first).to_contain_text("has changed since its precision was promised")


def test_an_undone_wish_to_keep_pictures_stores_no_more(visit, folder, unseen):
    page = visit(teach=True)
    fill_tray(page, "brick", unseen["brick"][:2])
    page.get_by_text("Options").click()
    page.get_by_label("Keep pictures").fill("2")
    press(page, "Teach 2 pictures")
    expect(page.locator("#keeping")).to_contain_text("keeps up to 2 pictures")
    press(page.locator("#messages"), "Undo")
    expect(page.locator("#keeping")).to_be_empty()
    fill_tray(page, "brick", unseen["brick"][:2])
    press(page, "Teach 2 pictures")
    expect(page.locator("#summary")).to_contain_text("revision 3")
    assert [expert.kept for expert in Model(folder).info().experts] == [0, 0]


def test_the_inbox_is_labelled_by_keys(visit, folder, unseen):
    model = Model(folder)
    known = [each for each in unseen["0"] + unseen["brick"] if not model.predict(each)[0].unknown]
    page, pictures = visit("/?inbox", teach=True), known[:2] + known[-2:]
    choose(page, page, "Choose pictures", [*pictures, b""])
    expect(page.locator(".warning")).to_contain_text("4.png: the file is empty")
    expect(page.locator("#picks li")).to_have_count(4)
    expect(page.locator("#labelling")).to_be_focused()
    for key in ("5", "ArrowLeft", "Backspace", "4"):
        page.keyboard.press(key)
    expect(page.locator("#choices").get_by_text("Enter")).to_be_visible()
    page.keyboard.type("\nnbricks\n")
    titles = page.locator("#picks .labelled").evaluate_all("all => all.map(each => each.title)")
    numbers, given = zip(*(re.search(r"(\d)\.png: (.*)", t).groups() for t in titles), strict=True)
    assert given == ("brick", model.predict(pictures[int(numbers[1])])[0].label, "bricks")

    tab_to(page, page.locator("#teach-picks"))
    page.keyboard.press("Enter")
    expect(page.locator("#messages")).to_contain_text("Learned 3 pictures. New class: “bricks”.")
    expect(page.locator("#messages")).to_contain_text("join them with “Merge”")
    expect(page.locator("#inbox-count")).to_have_text("1")


def test_a_wrong_label_is_marked_and_moved_and_classes_are_mended(visit, folder, unseen):
    page = visit(teach=True)
    fill_tray(page, "1", [unseen["0"][4], *unseen["1"][:3]])
    page.get_by_text("Other uses").click()
    press(page, "Check their labels")
    press(page.locator(".marked"), "Move to “0”")
    expect(page.locator(".tray").last.get_by_label("Class")).to_have_value("0")
    press(page, "Teach 4 pictures")
    expect(page.locator("#revisions li").first).to_contain_text("learned 4 images")

    fill_tray(page, "", unseen["1"][2:4])  # Withdrawing needs no name.
    press(page, "Withdraw them")
    expect(page.locator("#messages")).to_contain_text("forgot 1 picture. It had never learned 1.")
    press(page, "grass")
    page.get_by_label("Merge into").select_option("brick")
    press(page, "Merge")
    expect(page.locator(".chip")).to_have_text(["0", "1", "2", "brick"])


def test_the_webcam_is_answered_live_and_records_a_class(visit, folder):
    page = visit(teach=True)
    press(page, "Webcam")
    expect(page.locator("#live .score").first).to_have_text(re.compile(r"\d+%"))
    press(page, "Take this picture")
    expect(page.locator(".card .answer")).to_be_visible()

    page.get_by_role("tab", name="Teach").click()
    page.get_by_label("Class", exact=True).fill("me")
    press(page, "Record")
    expect(page.locator(".tray img").nth(1)).to_be_visible()
    press(page, "Webcam")
    expect(page.get_by_role("button", name="Record")).to_be_visible()
    page.locator("#start-lesson").click()
    expect(page.locator("#messages")).to_contain_text("New class: “me”")
    assert "me" in Model(folder).info().classes


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl on PATH")
def test_the_references_examples_run_and_answer_as_its_samples_do(visit, unseen, tmp_path):
    page = visit("/docs", teach=True, token="secret")
    paths = page.request.get(page.url.replace("docs", "openapi.json")).json()["paths"]
    expect(page.locator("nav a")).to_contain_text(list(paths))
    lesson = page.locator("#POST-teach")
    expect(lesson.locator("tr:has(strong) th")).to_have_text(["file", "label"])
    expect(lesson).to_contain_text("Bearer TOKEN")

    (tmp_path / "photo.jpg").write_bytes(unseen["gravel"][0])
    environment = {"PATH": os.environ["PATH"], "BUDWOOD_TOKEN": "secret"}
    for route in ("POST-predict", "GET-health", "POST-teach", "GET-job"):
        command, sample = page.locator(f"#{route} pre").all_inner_texts()
        answer = subprocess.check_output(command, shell=True, cwd=tmp_path, env=environment)
        assert json.loads(answer).keys() == json.loads(sample).keys()
