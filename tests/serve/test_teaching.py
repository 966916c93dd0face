import io
import json
import shutil
import socket
import subprocess
import sys
from functools import partial
from typing import get_args
from zipfile import ZipFile

import pytest
from pictures import snapshot

from budwood import BudwoodError, Model
from budwood.serve import Settings
from budwood.serve.authorisation import QUESTIONS
from budwood.serve.jobs import Jobs, Kind

PRIVATE = ("/info", "/job", "/export", "/pack")
FORWARDED = (
    "Forwarded Via X-Forwarded-For X-Forwarded-Host X-Forwarded-Proto X-Real-IP CF-Connecting-IP"
)


def test_without_the_flag_no_route_changes_the_model(serve, unseen):
    client = serve()
    assert client.teach(unseen["gravel"], "gravel").status_code == 404
    assert client.post("/undo?checksum=0").status_code == 404
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/predict", "/explain", "/health", "/info"}


def test_a_lesson_makes_the_model_that_learn_would_and_can_be_undone(
    serve, folder, unseen, tmp_path
):
    client, pictures = serve(teach=True), unseen["gravel"]
    twin = Model(shutil.copytree(folder, tmp_path / "twin"))
    before = client.predict(pictures[0]).json()
    assert client.get("/job").json() is None

    update = client.finished(client.teach(pictures, " gravel ", task="textures"))["update"]
    assert (update["revision"], update["images"], update["classes_added"]) == (3, 12, ["gravel"])
    twin.learn(pictures, ["gravel"] * 12, task="textures")
    assert Model(folder).predict(pictures) == twin.predict(pictures)
    assert "gravel" in [each["label"] for each in client.predict(pictures[0]).json()["top"]]

    corrected = client.finished(client.teach(pictures[:2], ["gravel", "grass"]))["update"]
    assert (corrected["already_learned"], corrected["relabelled"]) == (1, 1)
    for revision in client.get("/info").json()["revisions"][:1:-1]:
        undone = client.finished(client.post(f"/undo?checksum={revision['checksum']}"))
        assert (undone["state"], undone["checksum"]) == ("done", None)
    assert client.predict(pictures[0]).json() == before


def test_undo_spares_a_revision_that_the_caller_has_not_seen(serve, folder, unseen):
    client = serve(teach=True)
    lesson = client.finished(client.teach(unseen["gravel"][:2], "gravel"))
    assert lesson["checksum"] == Model(folder).info().revisions[-1].checksum
    Model(folder).undo()
    assert Model(folder).rename("brick", "wall") == lesson["update"]["revision"]
    job = client.finished(client.post(f"/undo?checksum={lesson['checksum']}"))
    assert job["state"] == "failed"
    assert "at revision 3" in job["error"]
    assert "wall" in client.get("/info").json()["classes"]


def test_one_job_runs_at_a_time_with_progress_while_predictions_go_on(
    serve, unseen, held_lesson, eventually
):
    client = serve(teach=True)
    started = client.teach(unseen["gravel"], "gravel", task="textures")
    eventually(
        lambda: (job := client.get("/job").json())["done"] == 12 and "Check" not in job["stage"]
    )
    assert client.get("/job").json()["state"] == "running"
    assert client.teach(unseen["0"], "0").status_code == 409
    assert client.post("/undo?checksum=0").status_code == 409
    assert client.predict(unseen["0"][0]).headers["budwood-revision"] == "2"
    held_lesson.set()
    assert client.finished(started)["state"] == "done"
    assert client.predict(unseen["0"][0]).headers["budwood-revision"] == "3"


def test_a_repeated_request_starts_no_second_job_and_old_jobs_can_be_found(serve, folder):
    client, form = serve(teach=True), {"old": "brick", "new": "wall"}
    first = client.finished(client.form("/rename?key=one", **form))
    second = client.finished(client.form("/forget", label="0"))
    assert (first["revision"], second["revision"]) == (3, 4)
    assert client.form("/rename?key=one", **form).json() == first
    assert client.get("/job?key=one").json() == client.get("/job?number=1").json() == first
    assert client.get("/job?key=two").json() is client.get("/job?number=3").json() is None
    assert client.get("/job").json() == second
    assert Model(folder).info().classes == ["1", "2", "wall", "grass"]
    assert "no class 'brick'" in client.finished(client.form("/rename", **form))["error"]


def test_the_first_lesson_makes_the_model_and_can_be_undone_and_redone(serve, folder, unseen):
    shutil.rmtree(folder)
    client = serve(teach=True)
    assert client.get("/health").json()["revision"] == 0
    assert "no classes" in client.predict(unseen["0"][0]).json()["error"]
    assert not folder.exists()
    client.finished(client.teach(unseen["0"][:3] + unseen["brick"][:3], list("000bbb")))
    assert client.predict(unseen["brick"][0]).json()["label"] == "b"
    [first] = Model(folder).info().revisions
    assert first.summary == "learned 6 images: '0', 'b'"

    client.finished(client.post(f"/undo?checksum={first.checksum}"))
    health = client.get("/health").json()
    assert (health["status"], health["revision"], health["redo"]) == ("ok", 0, first.checksum)
    assert "no classes" in client.predict(unseen["0"][0]).json()["error"]
    assert "Nothing was redone" in client.finished(client.post("/redo?checksum=0"))["error"]
    client.finished(client.post(f"/redo?checksum={first.checksum}"))
    assert client.predict(unseen["brick"][0]).json()["label"] == "b"


def test_the_export_is_a_zip_of_the_current_revision_that_answers_as_the_model_does(
    serve, folder, unseen, tmp_path
):
    shutil.rmtree(folder)
    model = Model(folder, backbone="patches", image_size=8)  # the quickest to trace
    for task, classes in (("digits", "01"), ("textures", ("brick", "grass"))):
        model.learn([unseen[c][n] for c in classes for n in (1, 2)], sorted(classes * 2), task=task)
    client = serve(teach=True)
    assert "no task 'birds'" in client.finished(client.post("/export?task=birds"))["error"]
    assert client.get("/export").status_code == 404
    assert client.finished(client.post("/export?task=textures"))["error"] is None
    assert "budwood-export-revision-2.zip" in client.get("/export").headers["content-disposition"]

    model.learn(unseen["gravel"][:2], ["gravel"] * 2, task="textures")
    response = client.get("/export")
    assert "budwood-export-revision-3.zip" in response.headers["content-disposition"]
    ZipFile(io.BytesIO(response.content)).extractall(tmp_path)
    (picture := tmp_path / "picture.png").write_bytes(unseen["gravel"][0])
    example = [sys.executable, tmp_path / "budwood-export" / "example.py", picture]
    said = json.loads(subprocess.run(example, capture_output=True, check=True).stdout)
    [expected] = model.predict(picture, task="textures")
    assert (said["label"], said["score"]) == ("gravel", pytest.approx(expected.score, abs=1e-3))


def test_stopping_ends_a_job_and_changes_nothing(folder, unseen, eventually):
    jobs = Jobs(partial(Model, folder, device="cpu"))

    def work_for_ever():
        while True:
            jobs.model.predict(unseen["gravel"][0])

    jobs.start("teach", work_for_ever)
    jobs.stop()
    eventually(lambda: jobs.find().state != "running")
    assert (jobs.find().state, jobs.find().error) == ("failed", "The server is stopping.")
    assert Model(folder).info().revision == 2


def test_a_bad_lesson_is_refused_whole(serve, folder, unseen):
    client, pictures, before = serve(teach=True), unseen["gravel"][:3], snapshot(folder)
    for response, status, cause in (
        (client.teach([*pictures, b"text", b""], "gravel"), 422, "4.png: the file is empty"),
        (client.teach(pictures, "  "), 422, "'label' will not do: a name cannot be empty"),
        (client.teach(pictures, "two\nlines"), 422, "control character"),
        (client.teach(pictures, "gravel", task="\x1b"), 422, "task"),
        (client.teach(pictures, ["a", "b"]), 422, "3 files came with 2 labels"),
        (client.teach([], "gravel"), 422, "file"),
        (client.teach([bytes(2_000_000)], "gravel"), 413, "2,000,000 bytes"),
    ):
        assert response.status_code == status
        assert cause in response.json()["error"]
    unreadable = client.teach([pictures[0], b""], "gravel").json()["unreadable"]
    assert unreadable == [{"index": 1, "path": "1.png", "error": "the file is empty"}]
    assert snapshot(folder) == before


def test_bad_boxes_are_refused_with_their_cause(serve, folder, unseen):
    client, picture, before = serve(teach=True), unseen["gravel"][:1], snapshot(folder)

    def of(*box, label="a"):
        return client.form("/boxes", picture, boxes=json.dumps([{"box": box, "label": label}]))

    for response, cause in (
        (client.form("/boxes", picture, boxes=["[]", "[]"]), "once for each file"),
        (client.form("/boxes", picture, boxes="[{"), "0.png must be a JSON list"),
        (of(1, 2, 3), "four numbers"),
        (of(1, 2, 3, 4, label=" "), "`label`"),
        (of(9, 9, 1, 1), "cannot be 9, 9, 1, 1"),
    ):
        assert response.status_code == 422
        assert cause in response.json()["error"]
    assert "lies outside" in client.finished(of(900, 900, 950, 950))["error"]
    assert snapshot(folder) == before


def test_a_job_names_the_uploads_whose_labels_conflict(serve, unseen):
    client, (twice, once, repeated) = serve(teach=True), unseen["gravel"][:3]
    pictures, labels = [twice, once, twice, repeated, repeated], list("aabbb")
    job = client.finished(client.teach(pictures, labels, task="stones"))
    assert (job["conflicts"], job["update"]["images"]) == (["0.png", "2.png"], 2)


def test_the_schema_describes_every_field_and_says_how_a_job_is_followed(serve):
    schema = serve(teach=True).get("/openapi.json").json()
    records = schema["components"]["schemas"]
    routes = [route for methods in schema["paths"].values() for route in methods.values()]
    forms = [
        body
        for route in routes
        for body in route.get("requestBody", {}).get("content", {}).values()
    ]
    names = {form["schema"]["$ref"].rpartition("/")[2] for form in forms}
    fields = [(each["name"], each) for route in routes for each in route.get("parameters", ())]
    for name in {*names, "Prediction", "Explained", "Health", "Job"}:
        fields += records[name]["properties"].items()
    assert [name for name, field in fields if not field.get("description")] == []
    for kind in get_args(Kind):
        assert "GET /job" in schema["paths"][f"/{kind}"]["post"]["responses"]["202"]["description"]


def test_the_largest_lesson_has_room_for_its_labels_and_options(serve):
    refused = serve(teach=True).teach([b""] * 999, ["a"] * 999, task="a", keep=1, normal="a")
    assert len(refused.json()["unreadable"]) == 999


def test_a_dssae_model_is_served_but_neither_taught_packed_nor_exported(
    serve, folder, unseen, monkeypatch
):
    monkeypatch.setattr(
        "budwood.model.methods.dssae.BUFFER", 10
    )  # Its training is as long as its buffer.
    shutil.rmtree(folder)
    model = Model(folder, method="dssae")
    model.stream(unseen["0"][:3] + unseen["1"][:3], list("000111"))
    client = serve()
    assert client.predict(unseen["1"][0]).json()["label"] == model.predict(unseen["1"][0])[0].label
    assert client.head("/health").status_code == 200
    assert "not dssae" in client.form("/explain", unseen["1"][:1]).json()["error"]
    for refused in (
        lambda: serve(teach=True),
        lambda: model.pack(folder.parent / "task", task="expert-1"),
        lambda: model.export(folder.parent / "exported"),
    ):
        with pytest.raises(BudwoodError, match="dssae"):
            refused()


def statuses(client, headers):
    """Of a bad request to each route that starts a job, so 422 means that it was let by.

    Every other route but the questions and `/health` must be let by or refused with them.
    """
    paths = client.get("/openapi.json").json()["paths"]
    guarded = {(m, path) for path in paths.keys() - {*QUESTIONS, "/health"} for m in paths[path]}
    jobs = {("post", f"/{kind}") for kind in get_args(Kind)}
    assert guarded - jobs == {("post", "/access"), *(("get", p) for p in PRIVATE)}
    assert all(paths[path][method]["security"] for method, path in guarded)
    bad = {"params": {"task": " "}, "data": {"bad": "field"}, "headers": headers}
    found = {client.post(path, **bad).status_code for _, path in jobs}
    asking = {"params": {"task": "digits"}, "headers": headers}
    others = {client.request(*route, **asking).status_code for route in guarded - jobs}
    assert others == ({200, 204, 404} if found == {422} else found)
    return found


def test_a_strangers_name_for_the_server_learns_nothing_of_the_model(serve, folder, unseen):
    Model(folder).learn(unseen["gravel"][:1], ["gravel"], task="stones")
    picture, rebound = {"file": unseen["0"][0]}, {"Host": "rebound.example"}
    page = rebound | {"Origin": "http://rebound.example"}
    for client in (local := serve(), remote := serve("0.0.0.0")):
        assert "stones" in client.get("/health").text
        assert "stones" not in client.get("/health", headers=rebound).raise_for_status().text
        assert client.get("/info", headers=rebound).status_code == 403
        for path in QUESTIONS:
            assert client.post(path, files=picture, headers=page).status_code == 403
    assert local.post("/predict", files=picture, headers=rebound).status_code == 403
    assert remote.post("/predict", files=picture, headers={"Host": "service"}).status_code == 200


def test_a_token_guards_the_models_names_without_teaching_too(serve, folder, unseen):
    client, bearer = serve(token="secret"), {"Authorization": "Bearer secret"}
    assert client.get("/info").status_code == 401
    assert "brick" in client.get("/info", headers=bearer).text
    Model(folder).learn(unseen["gravel"][:1], ["gravel"], task="stones")
    shutil.rmtree(folder / "tensors")
    assert folder.name in client.get("/health", headers=bearer).json()["fault"]
    assert client.get("/health").json()["fault"] == "The current revision cannot be loaded."


def test_behind_a_proxy_teaching_needs_a_token(serve, unseen):
    client, guarded = serve(teach=True), serve(teach=True, token="secret")
    for header in FORWARDED.split():
        assert statuses(client, {header: "a"}) == {403}
    assert "needs a token" in client.get("/job", headers={"Via": "a"}).json()["error"]
    assert statuses(guarded, {"Via": "a", "Authorization": "Bearer secret"}) == {422}
    with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as bare_proxy:
        bare_proxy.sendall(b"POST /access HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert b" 403 " in bare_proxy.recv(100)


def test_other_origins_and_hosts_are_refused(serve, unseen):
    client = serve(teach=True)
    port = client.base_url.port
    for host in (f"127.0.0.1:{port}", f"localhost:{port}", f"[::1]:{port}", "localhost"):
        assert statuses(client, {"Host": host}) == {422}
        assert statuses(client, {"Host": host, "Origin": f"http://{host}"}) == {422}
    for origin in ("http://other.example", "null", "", f"http://127.0.0.1:{port + 1}"):
        assert statuses(client, {"Origin": origin}) == {403}
    for host in (f"rebound.example:{port}", "localhost.example", "192.0.2.1", "a@localhost", "["):
        assert statuses(client, {"Host": host, "Origin": f"http://{host}"}) == {403}
    foreign = {"Origin": "http://other.example"}
    assert client.teach(unseen["gravel"], "gravel", foreign).status_code == 403
    assert client.get("/job").json() is None


@pytest.mark.parametrize(
    "reach", [{"host": "0.0.0.0"}, {"host": "::"}, {"host": ""}, {"allowed_hosts": ("a.example",)}]
)
def test_teaching_beyond_loopback_is_refused_without_a_token(reach):
    settings = {"host": "127.0.0.1", "upload_bytes": 1, "queue": 1} | reach
    assert Settings(**settings).is_exposed
    with pytest.raises(BudwoodError, match="needs a token"):
        Settings(**settings, teach=True)


def test_beyond_loopback_every_change_needs_the_token(serve, unseen):
    client = serve("0.0.0.0", teach=True, token="secret", allowed_hosts=("Garden.example",))
    bearer = {"Authorization": "Bearer secret"}
    assert statuses(client, {}) == {401}
    for wrong in (b"Bearer secre", b"Bearer", b"Basic secret", "Bearer sécret".encode()):
        assert statuses(client, {"Authorization": wrong}) == {401}
    assert "needs the server's token" in client.post("/access").json()["error"]
    assert client.get("/export").status_code == 401
    assert "is wrong" in client.post("/access", headers={"Authorization": "Bearer x"}).text
    assert client.post("/access", headers=bearer).status_code == 204
    for host in ("192.0.2.1:8000", "garden.example"):
        assert statuses(client, bearer | {"Host": host, "Origin": f"https://{host}"}) == {422}
    assert statuses(client, bearer | {"Host": "rebound.example"}) == {403}
    assert statuses(client, bearer | {"Origin": "http://other.example"}) == {403}
    assert client.predict(unseen["0"][0]).status_code == 200
    client.headers.update(bearer)
    assert client.finished(client.teach(unseen["gravel"], "gravel"))["state"] == "done"
