"""The page, in a real browser."""

import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from clips import boxed
from pictures import digits
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from budwood import Model
from budwood.model.asking import explanation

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
    tab.questions, tab.agrees = [], True

    def answer(dialog):
        tab.questions.append(dialog.message or dialog.type)
        dialog.accept() if tab.agrees else dialog.dismiss()

    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda line: "Content Security Policy" in line.text and faults.append(line),
        "dialog": answer,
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
    tab.agrees = True
    tab.unroute_all()
    tab.goto("about:blank")
    tab.set_viewport_size(DESKTOP)
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []
    assert [url for url in fetched if not url.startswith(tuple(servers))] == []


def png(pixels):
    Image.fromarray(np.asarray(pixels)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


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


def drop_folder(page, folder, files, onto=None):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    drag(page, [folder], onto)


def drag(page, paths, onto=None, below=0):
    """As from a file manager, to the middle of an element or to so many pixels below it."""
    expect(page.locator("[role=tabpanel]:visible")).to_have_count(1)
    box = (onto or page.locator("header")).bounding_box()
    y = box["y"] + (box["height"] + below if below else box["height"] / 2)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        point = {"x": box["x"] + box["width"] / 2, "y": y}
        session.send("Input.dispatchDragEvent", {"type": kind, "data": data, **point})


def expect_trays(page, *trays):
    """Each is a class's name and its number of pictures."""
    expect(page.locator(".tray")).to_have_count(len(trays))
    for tray, (name, count) in zip(page.locator(".tray").all(), trays, strict=True):
        expect(tray.get_by_label("Class", exact=True)).to_have_value(name)
        expect(tray.locator("img")).to_have_count(count)


def picks_of(page):
    labelled = page.locator("#picks .labelled").evaluate_all("all => all.map(each => each.title)")
    return [title.rpartition(": ")[2] for title in labelled]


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
    Image.fromarray(skimage.data.chelsea()).resize((64, 48)).save(cat := io.BytesIO(), "PNG")
    [expected] = model.predict(known)
    page = visit()
    expect(page.locator("#experts h3")).to_have_text(["digits", "textures"])
    expect(page.locator(".chip")).to_have_text(["0", "1", "2", "brick", "grass"])

    choose(page, page, "Choose pictures", [cat.getvalue(), known[:200]])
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
    expect(messages).to_contain_text("Skipped 2 ")
    expect(messages).to_contain_text("Read the split 'train'")

    press(page, "Teach 11 pictures")
    expect(page.locator(".marked li")).to_contain_text(["-cut.png"])
    press(page, "Teach 10 pictures")
    expect(messages).to_contain_text("Learned 10 pictures. New classes: “0”, “brick”.")
    expect(page.locator("#revisions bdi")).to_have_text(["learned 5 images: '0', 'brick'"] * 2)
    press(page.locator(".marked"), "Remove")
    expect(page.locator(".tray img")).to_have_count(0)
    fill_tray(page, "spare", unseen["1"][:2])
    press(page, "Clear all")
    expect_trays(page, ("", 0))
    press(messages, "Bring back")
    expect_trays(page, ("spare", 2))


def test_a_dropped_folder_is_read_as_the_command_reads_it(visit, unseen, tmp_path):
    page, (a, b) = visit("/?teach", teach=True), unseen["gravel"][:2]
    years, tray = {"2023/a.png": a, "2024/b.png": b}, page.locator(".tray").first
    tray.get_by_label("Class").fill("Kiwi")
    drop_folder(page, tmp_path / "Kiwi", years, tray)
    expect_trays(page, ("Kiwi", 2))
    drop_folder(page, tmp_path / "photos", years, tray)
    expect_trays(page, ("Kiwi", 4))
    drag(page, [tmp_path / "Kiwi" / "2023" / "a.png"], tray, below=4)
    expect_trays(page, ("Kiwi", 5))
    drop_folder(page, tmp_path / "fruit", {"Kiwi/a.png": a, "Lime/b.png": b}, tray)
    expect_trays(page, ("Kiwi", 6), ("Lime", 1))

    press(page, "Clear all")
    splits = {"train/x/a.png": a, "train/y/b.png": b, "test/x/c.png": a, "stray.png": b}
    drop_folder(page, tmp_path / "splits", splits)
    expect(page.locator(".warning")).to_contain_text("stray.png")
    table = {"a.png": a, "b.png": b, "labels.csv": b"image,label\na.png,x\nb.png,y\n"}
    drop_folder(page, tmp_path / "table", table)
    expect_trays(page, ("x", 1), ("y", 1))


def test_what_waits_follows_a_merge_and_its_undoing(visit, folder, unseen):
    page = visit("/?inbox", teach=True)
    choose(page, page, "Choose pictures", unseen["grass"][:1])
    expect(page.locator("#labelling")).to_be_focused()
    page.keyboard.press("5")
    fill_tray(page, "grass", unseen["grass"][1:3])
    for undoes in (True, False):
        press(page.locator("#experts"), "grass")
        page.get_by_label("Merge into").select_option("brick")
        press(page, "Merge")
        expect_trays(page, ("brick", 2))
        assert picks_of(page) == ["brick"]
        if undoes:
            press(page.locator("#messages"), "Undo")
            expect_trays(page, ("grass", 2))
    press(page, "Teach 2 pictures")
    page.get_by_role("tab", name="Inbox").click()
    press(page, "Teach 1 picture")
    expect(page.locator("#summary")).to_contain_text("revision 5")
    assert classes_of(folder)["textures"] == ["brick"]


def test_a_picture_in_two_classes_stays_in_both_and_is_marked(visit, folder, unseen, held_lesson):
    page = visit(teach=True)
    fill_tray(page, "brick", unseen["brick"][:2])
    press(page, "Add a class")
    fill_tray(page, "grass", unseen["brick"][:1])
    press(page, "Teach 3 pictures")
    press(page.locator("#experts"), "grass")
    page.keyboard.type("lawn\n")
    held_lesson.set()
    expect(page.locator(".news")).to_contain_text("Renamed “grass” to “lawn”.")
    expect(page.locator(".notice")).to_contain_text("conflicting labels")
    expect_trays(page, ("brick", 1), ("lawn", 1))
    expect(page.locator(".marked li")).to_contain_text(["in another class too"] * 2)
    page.locator(".marked .pictures").last.click()
    assert page.locator("#picture-dialog img").bounding_box()["height"] > 300


def test_answers_are_marked_as_waiting_once_the_model_has_changed(visit, folder, unseen):
    page, held = visit(teach=True), []
    choose(page, page, "Choose pictures", unseen["0"][:1])
    card = page.locator(".card")
    expect(card).to_have_attribute("aria-busy", "false")
    page.route("**/explain", lambda route: held.append(route))
    press(page, "Undo the latest")
    expect(page.locator(".news")).to_contain_text("Undone")
    assert card.locator(".badge").all_inner_texts() == ["Waiting…"]
    held.pop().continue_()
    expect(card.locator(".badge")).to_have_count(0)


def test_start_again_says_what_it_needs_and_asks_before_it_drops_most(visit, folder, unseen):
    page = visit(teach=True)
    fill_tray(page, "brick", unseen["brick"][:2])
    page.get_by_text("Options").click()
    page.get_by_label("Start again").check()
    page.get_by_role("combobox", name="Expert", exact=True).press("Enter")  # starts no lesson
    expect(page.locator("#lesson-options")).to_contain_text("pictures of every one of its classes")
    expect(page.locator("#job")).to_be_hidden()
    press(page, "Teach 2 pictures")
    expect(page.locator(".warning")).to_contain_text("would drop 'grass'")
    assert page.questions == []

    press(page, "Add a class")
    fill_tray(page, "grass", unseen["grass"][:2])
    page.agrees, known = False, Model(folder).info().experts[1].images
    press(page, "Teach 4 pictures")
    expect(page.locator(".warning")).to_contain_text("You cancelled it")
    assert f"takes away {known - 4} of its {known} images. To go on, press OK." in page.questions[0]
    assert Model(folder).info().revision == 2
    page.agrees = True
    press(page, "Teach 4 pictures")
    expect(page.locator("#summary")).to_contain_text("revision 3")
    assert Model(folder).info().experts[1].images == 4


def test_a_correction_waits_for_a_lesson_and_both_are_undone(visit, folder, unseen, held_lesson):
    page = visit(teach=True)
    messages, chips = page.locator("#messages"), page.locator(".chip")
    fill_tray(page, MARKUP, unseen["gravel"][:7])
    page.locator(".thumbnails button").last.click()
    page.get_by_text("Options").click()
    page.get_by_role("combobox", name="Expert", exact=True).fill("textures")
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


def test_the_first_lesson_is_undone_into_its_tray_and_redone(visit, folder, unseen):
    shutil.rmtree(folder)
    page = visit(teach=True)
    fill_tray(page, "brick", unseen["brick"][:2])
    press(page, "Teach 2 pictures")
    press(page.locator("#messages"), "Undo")
    expect(page.get_by_text("Teach your first classes")).to_be_visible()
    expect_trays(page, ("brick", 2), ("", 0))
    press(page.locator("#history"), "Redo")
    expect(page.locator(".chip")).to_have_text(["brick"])
    expect_trays(page, ("", 0))
    expect(page.locator("#redo")).to_be_hidden()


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
    page.get_by_role("combobox", name="Expert", exact=True).fill("stones")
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


def test_strangers_join_a_named_tasks_class_only_when_it_is_picked(
    visit, folder, unseen, monkeypatch
):
    monkeypatch.setattr("budwood.experts.policy.ESTRANGED", -np.inf)  # The backbone is random.
    page = visit(teach=True)
    fill_tray(page, "0", unseen["brick"][:6])
    press(page, "Teach 6 pictures")
    expect(page.locator(".notice")).to_contain_text("so they made a separate class")
    press(page.locator("#messages"), "Undo")
    expect_trays(page, ("0", 6))
    press(page.locator("#experts"), "0")
    press(page, "Add pictures to it")
    press(page, "Teach 6 pictures")
    expect(page.locator("#summary")).to_contain_text("revision 3")
    assert classes_of(folder) == {"digits": ["0", "1", "2"], "textures": ["brick", "grass"]}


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
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    expect(page.locator("#experts")).to_have_text("Enter the token to see them.")
    keys.type("guess\n")
    expect(page.locator("#token-fault")).to_contain_text("That token is wrong")
    keys.type("secret\n")
    tab_to(page, chips.first)
    for key in ("ArrowRight", "Enter"):
        keys.press(key)
    keys.type("one\n")
    expect(chips).to_have_text(["0", "one", "2", "brick", "grass"])

    expect(chips.first).to_be_focused()
    keys.press("Enter")
    tab_to(page, page.get_by_role("button", name="Drop this class"))
    keys.press("Enter")
    expect(chips).to_have_count(4)
    assert classes_of(folder)["digits"] == ["one", "2"]


def test_without_the_token_pictures_can_still_be_tried(visit, unseen):
    page = visit(token="secret")
    choose(page, page, "Choose pictures", unseen["brick"][:1])
    expect(page.locator(".card .heatmap img")).to_be_visible()
    expect(page.locator(".chip")).to_have_count(0)

    page.locator(".card .pictures").click()
    scale = np.array(Image.open(io.BytesIO(page.locator("#scale").screenshot())).convert("RGB"))
    heat = np.linspace(0, 1, scale.shape[1])[None]
    drawn = np.array(explanation._overlaid(np.full((*heat.shape, 3), 128), heat), int)
    assert abs(scale[len(scale) // 2] - drawn[0])[3:-3].max() < 8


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
    page.get_by_label("Answers that are promised").select_option("good")
    page.get_by_label("confidence").fill("80")
    page.get_by_label("precision").fill("70")
    page.keyboard.press("Enter")
    promise = "Promised: at least 70% of accepted “good” answers are right, with 80% confidence."
    expect(page.locator("#promises")).to_have_text(promise)
    assert Model(folder).info().experts[0].images == 25

    page.get_by_role("tab", name="Try").click()
    choose(page, page, "Choose pictures", [good[30], line["spot"][30]])
    cards = page.locator(".card")
    expect(cards.locator(".badge")).to_have_text(["Accepted", "Check by hand"])
    expect(cards.last.locator(".nearest img")).to_have_count(3)
    expect(cards.last).to_contain_text(re.compile(r"Unknown.*anomaly [1-9]"))
    expect(cards.last).not_to_contain_text("100%")
    cards.last.locator(".pictures").click()
    expect(page.locator("#picture-dialog")).to_contain_text("what is unlike the good parts")
    Model(folder).learn(good[25:27], ["good"] * 2)
    expect(cards.first).to_contain_text("has changed since its precision was promised")
    expect(cards.locator(".badge")).to_have_text(["Check by hand"] * 2)


def test_an_undone_wish_to_keep_pictures_stores_no_more(visit, folder, unseen):
    page = visit(teach=True)
    fill_tray(page, "brick", unseen["brick"][:2])
    page.get_by_text("Options").click()
    page.get_by_label("Keep pictures").fill("2")
    press(page, "Teach 2 pictures")
    expect(page.locator("#keeping")).to_contain_text("keeps up to 2 pictures")
    press(page.locator("#messages"), "Undo")
    expect(page.locator("#keeping")).to_be_empty()
    expect(page.locator(".news")).to_contain_text("stay on the server until the next change")
    press(page, "Teach 2 pictures")  # They are back in their tray.
    expect(page.locator("#summary")).to_contain_text("revision 3")
    assert [expert.kept for expert in Model(folder).info().experts] == [0, 0]


def test_kept_pictures_are_erased_only_after_a_question(visit, folder, unseen):
    Model(folder).learn(unseen["brick"][:3], ["brick"] * 3, keep=3)
    page = visit(teach=True)
    fill_tray(page, "brick", unseen["brick"][3:5])
    page.get_by_text("Options").click()
    page.get_by_label("Keep pictures").fill("")
    page.agrees = False
    press(page, "Teach 2 pictures")
    assert "keeps 3 pictures. They will be erased, and Undo cannot" in page.questions.pop()
    assert Model(folder).info().experts[1].kept == 3
    page.agrees = True
    press(page, "Teach 2 pictures")
    press(page.locator("#messages"), "Undo")
    expect(page.locator(".news")).to_contain_text("but for the 3 kept pictures that it erased")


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

    assert [classes for classes in classes_of(folder).values() if "brick" in classes][1:] == []
    for revision in range(Model(folder).info().revision - 1, 1, -1):  # one for each task
        press(page, "Undo the latest")
        expect(page.locator("#summary")).to_contain_text(f"revision {revision}")
    expect(page.locator("#inbox-count")).to_have_text("4")
    assert sorted(back := picks_of(page)) == sorted(given)
    press(page.locator("#inbox"), "Clear")
    press(page, "Bring back")
    assert picks_of(page) == back


def test_digits_work_after_a_drop_and_keep_their_classes(visit, folder, unseen, tmp_path):
    Model(folder).learn(unseen["gravel"][:8], list("abcdefgh"), task="textures")
    page = visit(teach=True)
    page.get_by_role("tab", name="Inbox").click()
    drop_folder(page, tmp_path / "new", {f"{c}.png": unseen[c][9] for c in unseen})
    expect(page.locator("#picks li")).to_have_count(6)
    keyed = page.locator("#choices button:has(kbd:first-child) bdi")
    before = keyed.all_inner_texts()
    for _ in range(3):
        expect(page.locator("#choices .score").first).to_be_visible()
        assert keyed.all_inner_texts() == before
        page.keyboard.press("1")
    assert picks_of(page) == before[:1] * 3

    for _ in range(3):
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("Backspace")
    page.reload()
    assert page.questions == ["beforeunload"]


def test_a_wrong_label_is_marked_and_moved_and_classes_are_mended(visit, folder, unseen):
    page = visit(teach=True)
    fill_tray(page, "1", [unseen["0"][4], *unseen["1"][:3]])
    page.get_by_text("Other uses").click()
    press(page, "Check their labels")
    press(page.locator(".marked"), "Move to “0”")
    expect(page.locator(".tray").last.get_by_label("Class")).to_have_value("0")
    page.get_by_text("Options").click()
    page.get_by_role("combobox", name="Expert", exact=True).fill("digits")
    press(page, "Teach 4 pictures")
    expect(page.locator("#revisions li").first).to_contain_text("learned 4 images")

    fill_tray(page, "new", unseen["gravel"][:1])
    press(page, "Check their labels")
    expect(page.locator(".news p")).to_have_text(re.compile("^1 label could not be judged"))
    press(page, "Clear all")

    fill_tray(page, "", unseen["1"][2:4])  # Withdrawing needs no name.
    press(page, "Withdraw them")
    expect(page.locator("#messages")).to_contain_text("forgot 1 picture. It had never learned 1.")
    press(page, "grass")
    page.get_by_label("Merge into").select_option("brick")
    press(page, "Merge")
    expect(page.locator(".chip")).to_have_text(["0", "1", "2", "brick"])


def test_a_pinned_test_set_shows_what_a_lesson_made_worse(visit, folder, unseen):
    page = visit(teach=True)
    fill_tray(page, "0", unseen["0"][:6])
    page.get_by_text("Other uses").click()
    press(page, "Test and pin")
    expect(page.locator(".news")).to_contain_text("of 6 pictures came out right")
    expect_trays(page, ("", 0))

    fill_tray(page, "1", list(map(png, digits("0", 28)[0])))  # Most of the zeros that it knows.
    press(page, "Teach 28 pictures")
    expect(page.locator(".news")).to_contain_text(re.compile(r"Got worse: .*“0” \(\d+% to.*Undo"))
    before, after = (each.pinned_accuracy for each in Model(folder).history()[-2:])
    figures = page.locator("#revisions .pinned_accuracy")
    expect(figures).to_have_text([f"{after:.0%} pinned", f"{before:.0%} pinned"])
    first, second = page.locator("#plot .pinned_accuracy circle").all()
    assert first.bounding_box()["y"] < second.bounding_box()["y"]


def test_a_task_file_joins_an_expert_and_the_revision_before_is_tested(visit, folder, unseen):
    for task, name in (("ours", "gravel"), (MARKUP, "2")):
        Model(folder).learn(unseen[name][:4], [f"{name}!"] * 4, task=task, adapter="head")
    page = visit(teach=True)
    press(page, "Task files")
    page.get_by_label("Give one of yours").select_option(MARKUP)
    page.get_by_label("Able to learn").check()
    with page.expect_download() as download:
        press(page, "Save")
    press(page, "Task files")
    page.locator("#task-file").set_input_files(download.value.path())
    press(page, "Add")
    expect(page.locator(".warning")).to_contain_text("another name with “Expert”")
    press(page, "Task files")
    page.get_by_label("Add it as").select_option("ours")
    press(page, "Add")
    expect(page.locator(".news")).to_contain_text("to “ours”, which now has 2 classes.Undo")

    fill_tray(page, "gravel!", unseen["gravel"][4:7])
    page.get_by_text("Other uses").click()
    page.get_by_label("Revision to test").select_option("3")
    press(page, "Test")
    expect(page.locator(".news")).to_contain_text("of 3 pictures came out right in revision 3.")
    page.get_by_label("Revision to test").select_option("2")
    press(page, "Test")
    expect(page.locator("#messages")).to_contain_text("has not learned")


def test_the_inbox_says_why_it_did_not_adapt(visit, folder, unseen):
    expected = Model(folder).adapt(unseen["0"][:2])
    page = visit("/?inbox", teach=True)
    choose(page, page, "Choose pictures", unseen["0"][:2])
    press(page, "Adapt")
    expect(page.locator(".news")).to_contain_text("The model is unchanged.")
    expect(page.locator(".notice")).to_contain_text(expected.notes[0])


def drag_on_picture(page, size, start, end):
    """Between two of the picture's pixels."""
    stage = page.locator("#stage").bounding_box()
    scale = min(stage["width"] / size[0], stage["height"] / size[1])
    centre = np.array([stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2])
    start, end = (centre + scale * (np.array(point) - np.array(size) / 2) for point in (start, end))
    page.mouse.move(*start.tolist())
    page.mouse.down()
    page.mouse.move(*end.tolist(), steps=2)
    page.mouse.up()


def test_boxes_are_drawn_taught_mended_and_counted(visit, folder, monkeypatch):
    monkeypatch.setattr("budwood.config.FINDER_SIZE", 140)
    shutil.rmtree(folder)
    (images, boxes), sent, learn = boxed(13), [], Model.learn

    def noted(model, source, **options):
        sent.append([[(*box[:4], box.label) for box in each.boxes.given] for each in source.boxed])
        return learn(model, source, **options)

    monkeypatch.setattr(Model, "learn", noted)
    page, size = visit("/?boxes", teach=True), images[0].size
    choose(page, page, "Choose pictures", list(map(png, images[:2])))
    expect(page.locator("#add-box")).to_be_enabled()
    for number, each in enumerate(boxes[0], 1):
        drag_on_picture(page, size, each["box"][2:], each["box"][:2])
        page.get_by_label(f"Class of box {number}").fill(each["label"])
    press(page, "Teach 1 picture")  # The second was never looked at.
    expect(page.locator(".news")).to_contain_text("Learned 2 subjects")
    assert sent.pop() == [[(*each["box"], each["label"]) for each in boxes[0]]]
    press(page.locator("#boxes"), "Clear")

    learn(Model(folder), images[1:12], boxes[1:12], adapter="head")
    [found] = Model(folder).predict(images[12])
    assert sorted(each.label for each in found.subjects) == ["brick", "grass"]
    page.get_by_role("tab", name="Try").click()
    choose(page, page, "Choose pictures", [png(images[12])])
    expect(page.locator("#summary")).to_contain_text("revision 2")
    expect(page.locator(".card[aria-busy=false] rect")).to_have_count(2)
    press(page, "Mend its boxes")
    expect(page.locator("#box-list li")).to_have_count(2)
    (left, top, *corner), label = found.subjects[0].box, found.subjects[0].label
    drag_on_picture(page, size, corner, (left + 20, top + 24))
    page.get_by_label("Upper left corner of box 1").press("ArrowRight")
    press(page.locator("#box-list li").last, "Remove")
    press(page, "Teach 1 picture")
    press(page.locator("#messages"), "Undo")
    assert sent.pop() == [[(left + 2, top, left + 20, top + 24, label)]]
    expect(page.get_by_label("Class of box 1")).to_have_value(label)

    answer = asdict(found) | {"subjects": [asdict(found.subjects[0]) | {"unknown": False}] * 3}
    page.route("**/predict", lambda route: route.fulfill(json=answer))  # The fake camera has none.
    press(page, "Webcam")
    expect(page.locator("#live li")).to_have_text([f"{label}3"])
    expect(page.locator("#live-boxes rect")).to_have_count(3)
    press(page, "Webcam")


def test_the_webcam_is_answered_live_and_records_a_class(visit, folder):
    page = visit(teach=True)
    press(page, "Webcam")
    expect(page.locator("#live .score").first).to_have_text(re.compile(r"\d+%"))
    press(page, "Take this picture")
    expect(page.locator(".card .answer")).to_be_visible()

    page.get_by_role("tab", name="Teach").click()
    page.set_viewport_size(PHONE)
    for _ in range(3):
        press(page, "Add a class")
    tray = page.locator(".tray").last
    tray.get_by_label("Class").fill("me")
    press(tray, "Record")
    expect(tray.locator("img").nth(1)).to_be_attached()
    expect(page.locator("#recording")).to_contain_text(re.compile("Recording “me”.*Vary the view"))
    for part in ("video", "#stop"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    press(page, "Stop")
    expect(tray.get_by_role("button", name="Record", exact=True)).to_be_focused()
    press(page, "Webcam")
    page.locator("#start-lesson").click()
    expect(page.locator(".notice")).to_contain_text("record it again from other angles")
    expect(page.locator("#messages")).to_contain_text("New class: “me”")
    assert "me" in Model(folder).info().classes


def test_the_download_is_named_for_its_revision(visit, monkeypatch):
    def write_labels(command, progress):  # test_teaching.py runs the real export.
        Path(command[-1]).mkdir()
        Path(command[-1], "labels.json").write_text('{"revision": 2}')

    monkeypatch.setattr("budwood.serve.exporting._run", write_labels)
    page = visit(teach=True)
    with page.expect_download() as download:
        press(page, "Download as ONNX")
    assert download.value.suggested_filename == "budwood-export-revision-2.zip"


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl on PATH")
def test_the_references_examples_run_and_answer_as_its_samples_do(visit, unseen, tmp_path):
    page = visit("/docs", teach=True, token="secret")
    paths = page.request.get(page.url.replace("docs", "openapi.json")).json()["paths"]
    expect(page.locator("nav a")).to_contain_text(list(paths))
    lesson = page.locator("#POST-teach")
    expect(lesson.locator("tr:has(strong) th")).to_have_text(["file", "label"])
    expect(lesson).to_contain_text("Bearer TOKEN")
    expect(lesson).to_contain_text("Poll GET /job")

    (tmp_path / "photo.jpg").write_bytes(unseen["gravel"][0])
    environment = {"PATH": os.environ["PATH"], "BUDWOOD_TOKEN": "secret"}
    for route in ("POST-predict", "GET-health", "POST-teach", "GET-job"):
        command, sample = page.locator(f"#{route} pre").all_inner_texts()
        answer = subprocess.check_output(command, shell=True, cwd=tmp_path, env=environment)
        assert json.loads(answer).keys() == json.loads(sample).keys()
