"""Heat maps, good parts, promises, and the routes that pick, check and mend labels."""

import base64
import io
import shutil
from dataclasses import asdict

import pytest
from pictures import snapshot
from PIL import Image

from budwood import Model


def picture_at(url):
    return Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/webp;base64,"))))


def test_an_explanation_is_the_prediction_with_pictures_kept_only_on_request(serve, folder, unseen):
    client, pictures = serve(teach=True), unseen["gravel"]
    assert (
        client.finished(client.teach(pictures[:4], "gravel", task="textures"))["update"]["kept"]
        == 0
    )
    why = client.form("/explain", pictures[:1]).json()
    assert (why.pop("shows"), why.pop("nearest")) == ("label", [])
    assert picture_at(why["heatmap"]).size == (32, 32)
    assert why | {"heatmap": None} == client.predict(pictures[0], "0.png").json()

    assert client.finished(client.teach(pictures, "gravel", keep=12))["update"]["kept"] == 12
    first, *others = client.form("/explain", pictures[:1], task="textures").json()["nearest"]
    assert (first["label"], first["similarity"]) == ("gravel", pytest.approx(1, abs=1e-3))
    assert (picture_at(first["picture"]).size, len(others)) == ((32, 32), 2)
    assert client.form("/explain", [b""]).json() == {"path": "0.png", "error": "the file is empty"}


def test_kept_pictures_are_shown_only_to_whoever_could_change_the_model(serve, folder, unseen):
    Model(folder).learn(unseen["gravel"][:3], ["gravel"] * 3, task="textures", keep=3)

    def shown(client, **headers):
        fields = {"files": {"file": unseen["gravel"][5]}, "data": {"task": "textures"}}
        return len(client.post("/explain", headers=headers, **fields).json()["nearest"])

    local, guarded = serve(), serve("0.0.0.0", token="secret")
    assert shown(local) == shown(guarded, Authorization="Bearer secret") == 3
    assert shown(local, Forwarded="for=a") == shown(local, Origin="http://other.example") == 0
    assert shown(guarded) == shown(guarded, Authorization="Bearer guess") == 0
    assert shown(serve("0.0.0.0")) == 0


def test_answers_carry_the_anomaly_and_a_promise_until_it_is_stale(serve, folder, line):
    shutil.rmtree(folder)
    client, good, spots = serve(teach=True), line["good"], line["spot"]
    client.finished(client.teach(good[:25], "good", normal="good"))
    passed, flawed = client.predict(good[30]).json(), client.form("/explain", spots[30:31]).json()
    assert passed["anomaly"] < 1 < flawed["anomaly"]
    assert (flawed["unknown"], flawed["shows"], passed["accepted"]) == (True, "anomaly", None)
    assert not client.predict(spots[30], max_anomaly=2 * flawed["anomaly"]).json()["unknown"]

    terms = {"label": ["good"] * 30 + ["spot"] * 5, "precision": 0.7, "confidence": 0.8}
    job = client.finished(client.form("/calibrate", good[30:] + spots[:5], only="good", **terms))
    promise = job["calibration"]
    assert (promise["measure"], promise["confidence"], job["revision"]) == ("anomaly", 0.8, 2)
    answers = [client.predict(each).json() for each in (good[30], spots[30])]
    assert [(each["accepted"], each["stale"]) for each in answers] == [
        (True, False),
        (False, False),
    ]
    client.finished(client.teach(good[25:27], "good"))
    lapsed = client.predict(good[30]).json()
    assert (lapsed["stale"], lapsed["accepted"]) == (True, False)
    assert client.get("/info").json()["promises"][0]["stale"]


def test_suggest_and_audit_answer_as_the_verbs_do_and_store_nothing(serve, folder, unseen):
    client, model, before = serve(teach=True), Model(folder), snapshot(folder)
    pictures = [*unseen["brick"][:4], *unseen["gravel"][:4], b""]
    picks = client.finished(client.form("/suggest", pictures, count=3))["suggestions"]
    assert [each["reason"] for each in picks[:3]] == [
        each.reason for each in model.suggest(pictures[:8], count=3)
    ]
    assert picks[3:] == [{"path": "8.png", "error": "the file is empty"}]

    pictures, labels = unseen["0"][:5] + unseen["1"][:5], list("0000111111")
    job = client.finished(client.form("/audit", pictures, label=labels))
    assert [each["score"] for each in job["suspects"]] == [
        each.score for each in model.audit(pictures, labels)
    ]
    assert (job["suspects"][0]["path"], job["suspects"][0]["suggested"]) == ("4.png", "0")
    assert (job["revision"], snapshot(folder)) == (None, before)


def test_adapt_and_evaluate_answer_as_the_verbs_do(serve, folder, unseen, tmp_path):
    client, twin = serve(teach=True), Model(shutil.copytree(folder, tmp_path / "twin"))
    pictures, labels = unseen["0"] + unseen["1"] + unseen["2"], sorted("012" * 12)
    job, expected = client.finished(client.form("/adapt", pictures)), twin.adapt(pictures)
    assert job["update"] == asdict(expected)

    test = [*pictures[::3], unseen["gravel"][0]], [*labels[::3], "gravel"]
    job = client.finished(client.form("/evaluate", test[0], label=test[1], pin=True))
    expected = twin.evaluate(*test)
    assert (job["accuracy"], job["judged"], job["unjudged"]) == (expected.accuracy, 12, 1)
    assert client.get("/info").json()["revisions"][-1]["pinned_accuracy"] is not None
    client.finished(client.form("/forget", pinned=True))
    assert Model(folder).history()[-1].pinned_accuracy is None


def test_an_earlier_revision_is_tested(serve, unseen):
    client, test = serve(teach=True), unseen["0"][:2] + unseen["brick"][:3]

    def tested(**fields):
        labels = ["0"] * 2 + ["brick"] * 3
        return client.finished(client.form("/evaluate", test, label=labels, **fields))

    assert [job["unjudged"] for job in (tested(), tested(revision=1))] == [0, 3]
    assert "keeps revisions 1 to 2 only" in tested(revision=3)["error"]


def test_a_packed_task_is_added_or_joined_as_by_the_verbs(serve, folder, unseen, tmp_path):
    client, file = serve(teach=True), tmp_path / "theirs"
    for task, name in (("ours", "gravel"), ("theirs", "2")):
        Model(folder).learn(unseen[name][:4], [name] * 4, task=task, adapter="head")
    bare = client.get("/pack?task=theirs").content
    file.write_bytes(whole := client.get("/pack?task=theirs&with_sums=true").content)
    assert "no task 'absent'" in client.get("/pack?task=absent").json()["error"]
    twin = Model(shutil.copytree(folder, tmp_path / "twin"))

    def added(content, **fields):
        return client.finished(client.form("/add", [content], **fields))

    assert added(whole[:-9])["error"].startswith("0.png is damaged")
    assert "--with-sums" in added(bare, into="ours")["error"]
    assert added(whole, into="ours")["revision"] == twin.add(file, into="ours")
    assert Model(folder).predict(unseen["2"], task="ours") == twin.predict(unseen["2"], task="ours")

    shutil.rmtree(folder)
    client = serve(teach=True)
    assert added(bare, task="given")["revision"] == 1
    assert client.predict(unseen["2"][5]).json()["task"] == "given"


def test_pictures_are_withdrawn_and_classes_merged(serve, folder, unseen):
    client, pictures = serve(teach=True), unseen["gravel"][:4]
    client.finished(client.teach(pictures[:3], "gravel", task="textures"))
    withdrawal = client.finished(client.form("/withdraw", pictures))["withdrawal"]
    assert (withdrawal["images"], withdrawal["not_learned"]) == (3, 1)
    assert withdrawal["classes_removed"] == ["gravel"]

    assert "--merge" in client.finished(client.form("/rename", old="1", new="2"))["error"]
    client.finished(client.form("/rename", old="1", new="2", merge=True))
    assert Model(folder).info().classes == ["0", "2", "brick", "grass"]
