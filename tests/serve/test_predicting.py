import base64
import io
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
import skimage.data
from PIL import Image

from budwood import Model
from budwood.data import limits
from budwood.model.asking.compiling import CompiledPredictor
from budwood.model.methods.experts import ExpertsMethod
from budwood.serve.answering import Batcher

BOUNDARY = {"Content-Type": "multipart/form-data; boundary=edge"}
OPENING = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'
CLOSING = b"\r\n--edge--\r\n"


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def assert_same(response, prediction, name="picture.png"):
    assert response.status_code == 200, response.text
    expected = asdict(prediction) | {"path": name}
    for record in (expected, *expected["top"]):
        for field in record.keys() & {"score", "unknown_level", "anomaly"}:
            record[field] = pytest.approx(record[field], abs=1e-4)
    assert response.json() == expected


@pytest.fixture
def network(serve, monkeypatch):
    """Holds the network until `release` is set, and notes each question and batch."""

    class Network:
        release, batches, asked = threading.Event(), [], []

    answer, ask = ExpertsMethod.answer, Batcher.ask

    def held(self, pixels, task):
        Network.batches.append(len(pixels))
        Network.release.wait()
        return answer(self, pixels, task)

    def noted(self, predictor, image):
        future = ask(self, predictor, image)
        Network.asked.append(image)
        return future

    monkeypatch.setattr(ExpertsMethod, "answer", held)
    monkeypatch.setattr(Batcher, "ask", noted)
    yield Network
    Network.release.set()


def test_an_answer_is_the_record_of_predict(serve, folder, unseen):
    client, model, picture = serve(), Model(folder), unseen["1"][0]
    assert_same(client.predict(picture, "ein Bär.png"), model.predict(picture)[0], "ein Bär.png")
    for options in ({"task": "textures"}, {"top": 1}, {"unknown_rate": 1}, {"unknown_rate": 0}):
        [expected] = model.predict(picture, **options)
        assert_same(client.predict(picture, **options), expected)
        files = {"file": ("picture.png", picture)}
        assert_same(client.post("/predict", files=files, params=options), expected)
    assert client.get("/info").json() == asdict(model.info())


def test_the_engine_takes_over_from_torch_and_follows_a_lesson(
    serve, folder, taught, unseen, tmp_path, monkeypatch, eventually
):
    shutil.rmtree(folder)
    model = Model(folder, backbone=taught.with_name("vit"), image_size=32)
    model.learn(unseen["brick"] + unseen["grass"], ["brick"] * 12 + ["grass"] * 12, adapter="head")
    monkeypatch.setenv("BUDWOOD_CACHE", str(tmp_path / "cache"))
    compiled, answers = [], CompiledPredictor._answers

    def noted(self, images):
        compiled.append(self.options.fast)
        return answers(self, images)

    monkeypatch.setattr(CompiledPredictor, "_answers", noted)
    client, picture = serve(), unseen["gravel"][0]
    [expected] = model.predict(picture)
    assert_same(client.predict(picture), expected)
    assert not compiled
    eventually(lambda: assert_same(client.predict(picture), expected) or compiled or time.sleep(1))
    model.learn(unseen["gravel"][1:], ["gravel"] * 11, task=expected.task)
    assert_same(client.predict(picture), model.predict(picture)[0])
    quick = serve(fast=True).predict(picture)
    assert compiled == [False, False, True]
    assert_same(quick, model.predict(picture, fast=True)[0])


def test_every_kind_of_image_is_read_as_predict_reads_it(serve, folder):
    photo = Image.fromarray(skimage.data.chelsea()[::6, ::6])
    turned = Image.Exif()
    turned[0x0112] = 6
    clear = photo.convert("RGBA")
    clear.putalpha(photo.convert("L"))
    deep = Image.fromarray(np.asarray(photo.convert("L")).astype(np.uint16) * 257)
    files = [
        *(encoded(photo, kind) for kind in ("JPEG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF")),
        *(encoded(photo.convert(mode), "TIFF") for mode in ("1", "L", "P", "CMYK")),
        *(encoded(image, "PNG") for image in (clear, deep, photo.resize((1, 1)))),
        encoded(photo.resize((2, 900)), "PNG"),
        encoded(photo, "JPEG", exif=turned),
        encoded(photo, "GIF", save_all=True, append_images=[photo.rotate(90)]),
    ]
    client = serve()
    for content, expected in zip(files, Model(folder).predict(files), strict=True):
        assert_same(client.predict(content), expected)


def test_a_bad_request_gets_a_4xx_that_names_the_cause(serve, unseen, monkeypatch):
    client, picture = serve(), unseen["brick"][0]
    monkeypatch.setattr(limits.PIXELS, "most", 5000)
    for content, cause in {
        b"": "empty",
        b"/a/path/is/only/text.png": "not an image",
        picture[:200]: "truncated",
        encoded(Image.new("L", (100, 100)), "PNG"): "the limit is 5,000",
    }.items():
        response = client.predict(content, "bad.png")
        assert (response.status_code, response.json()["path"]) == (422, "bad.png")
        assert cause in response.json()["error"]
    for response, cause in (
        (client.predict(picture, task="birds"), "no task 'birds'"),
        (client.predict(picture, top=0), "top"),
        (client.predict(picture, unknown_rate="nan"), "unknown_rate"),
        (client.predict(picture, tpo=3), "tpo"),
        (client.post("/predict"), "required"),
        (client.post("/predict", data={"file": "text"}), "file"),
        (client.post("/predict", files={"image": picture}), "'file' is required"),
        (client.post("/predict", files=[("file", picture)] * 2), "one file"),
        (client.post("/predict", content=b"rubbish", headers=BOUNDARY), "multipart"),
    ):
        assert response.status_code in (400, 422)
        assert cause in response.json()["error"]
    assert client.predict(picture).status_code == 200


@pytest.mark.parametrize("chunked", [False, True])
def test_the_size_limit_holds_to_the_byte(serve, unseen, chunked):
    client = serve(upload_bytes=100_000)

    def send(size):
        body = (OPENING + unseen["0"][0]).ljust(size - len(CLOSING), b"\0") + CLOSING
        pieces = (body[start : start + 5000] for start in range(0, size, 5000))
        response = client.post("/predict", content=pieces if chunked else body, headers=BOUNDARY)
        assert ("content-length" not in response.request.headers) == chunked
        return response

    for size in (100_001, 3_000_000):
        refused = send(size)
        assert refused.status_code == 413
        assert "100,000 bytes" in refused.json()["error"]
    assert send(100_000).status_code == 200


def test_concurrent_requests_share_batches_but_not_experts(
    serve, folder, unseen, network, eventually
):
    client, model = serve(), Model(folder)
    pictures = [unseen[name][0] for name in ("0", "1", "brick", "grass")]
    questions = [(each, task) for each in pictures for task in (None, "digits", "textures")]
    with ThreadPoolExecutor(13) as pool:
        pool.submit(client.predict, pictures[0])
        eventually(lambda: network.batches)
        answers = [pool.submit(client.predict, each, task=task or "") for each, task in questions]
        try:
            eventually(lambda: len(network.asked) == 13)
        finally:
            network.release.set()
    assert network.batches == [1, 4, 4, 4]
    assert {answer.result().json()["task"] for answer in answers[::3]} == {"digits", "textures"}
    for (picture, task), answer in zip(questions, answers, strict=True):
        assert_same(answer.result(), model.predict(picture, task=task)[0])


def test_overload_is_refused_without_waiting_for_the_network(serve, unseen, network, eventually):
    client, picture = serve(queue=2), unseen["0"][0]
    with ThreadPoolExecutor(2) as pool:
        admitted = [pool.submit(client.predict, picture) for _ in range(2)]
        try:
            eventually(lambda: len(network.asked) == 2)
            refused, health = client.predict(picture), client.get("/health")
        finally:
            network.release.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert health.json()["busy"]
    assert [answer.result().status_code for answer in admitted] == [200, 200]
    assert client.predict(picture).status_code == 200


def test_a_fault_in_the_network_fails_only_its_own_batch(serve, unseen, monkeypatch, client_of):
    client = serve()
    with monkeypatch.context() as patch:
        patch.setattr(ExpertsMethod, "answer", lambda *_: 1 / 0)
        assert client_of(client.base_url).predict(unseen["0"][0]).status_code == 500
    assert client.predict(unseen["0"][0]).status_code == 200


def test_the_last_good_revision_answers_until_a_damaged_one_is_mended(serve, folder, unseen):
    client, picture = serve(), unseen["gravel"][0]
    before = client.predict(picture).json()
    Model(folder).learn(unseen["gravel"], ["gravel"] * 12, task="textures")
    shutil.move(folder / "tensors", folder / "elsewhere")
    assert client.predict(picture).json() == before
    health = client.get("/health").json()
    assert (health["status"], health["revision"]) == ("stale", 2)
    assert "damaged" in health["fault"]

    shutil.move(folder / "elsewhere", folder / "tensors")
    assert_same(client.predict(picture), Model(folder).predict(picture)[0])
    health = client.get("/health").json()
    assert (health["status"], health["revision"], health["fault"]) == ("ok", 3, None)


def test_a_dropped_table_is_read_only_for_whoever_may_teach(serve):
    table = base64.b64encode(b"image,label\na.png,wren\n").decode()
    drop = {"paths": ["in/a.png", "in/labels.csv"], "contents": {"in/labels.csv": table}}
    client, bearer = serve(teach=True, token="secret"), {"Authorization": "Bearer secret"}
    assert client.post("/folder", json=drop, headers=bearer).json()["labels"] == ["wren", None]
    assert "wren" not in client.post("/folder", json=drop).text


def test_a_model_that_has_forgotten_everything_says_so(serve, folder, unseen):
    client = serve()
    for task in ("digits", "textures"):
        Model(folder).forget(task=task)
    response = client.predict(unseen["0"][0])
    assert response.status_code == 422
    assert "no classes" in response.json()["error"]
