import io
import shutil
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from pictures import digits, parts, textures
from PIL import Image
from tiny_backbones import save_tiny_backbone

from budwood import Model
from budwood.serve import Settings, address_of, create_app, listen, server_for

PATIENCE = 180  # seconds: only a broken server makes a test wait so long


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def eventually(probe):
    deadline = time.monotonic() + PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.03)
    return result


class Client(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=PATIENCE, trust_env=False, verify=False)

    def predict(self, content, name="picture.png", **fields):
        return self.post("/predict", files={"file": (name, content)}, data=fields)

    def teach(self, contents, label, headers=None, **fields):
        files = [("file", (f"{number}.png", each)) for number, each in enumerate(contents)]
        return self.post("/teach", files=files, data={"label": label, **fields}, headers=headers)

    def form(self, path, contents=(), **fields):
        files = [("file", (f"{number}.png", each)) for number, each in enumerate(contents)]
        return self.post(path, files=files, data=fields)

    def finished(self, started):
        assert started.status_code == 202, started.text
        return eventually(lambda: (job := self.get("/job").json())["state"] != "running" and job)


@pytest.fixture(name="eventually")
def eventually_fixture():
    return eventually


@pytest.fixture
def client_of():
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(Client(url))


@pytest.fixture(scope="session")
def unseen():
    """PNG files that the model has not learned, by class. `gravel` is no class of its."""
    sets = {name: digits(name, 12, skip=30) for name in "012"}
    sets |= {name: textures([name], 12, skip=30) for name in ("brick", "grass", "gravel")}
    return {name: [png(image) for image in images] for name, (images, _) in sets.items()}


@pytest.fixture(scope="session")
def line():
    """PNG files of good parts, and of those with a spot."""
    return {flaw or "good": list(map(png, parts(60, 0, flaw)[0])) for flaw in (None, "spot")}


@pytest.fixture(scope="session")
def taught(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    model = Model(root / "model", backbone=save_tiny_backbone("vit", root / "vit"), image_size=32)
    model.learn(*digits("012"), task="digits", adapter="sign-rkr", epochs=1)
    model.learn(*textures(["brick", "grass"]), task="textures", adapter="rkr", epochs=1)
    return root / "model"


@pytest.fixture
def folder(taught, tmp_path):
    """A model at revision 2, whose two experts each have an adapter."""
    return shutil.copytree(taught, tmp_path / "model")


@contextmanager
def running(app):
    server = server_for(app)
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield address_of(listener)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve(folder, taught, client_of):
    """Starts a server in this process. Whatever `host` says, it listens on 127.0.0.1 alone."""
    with ExitStack() as stack:

        def start(host="127.0.0.1", upload_bytes=200_000, queue=64, **others):
            settings = Settings(host, upload_bytes, queue, **others)
            new = () if folder.exists() else (str(taught.with_name("vit")), 32)
            app = create_app(folder, settings, "cpu", *new)
            return client_of(stack.enter_context(running(app)))

        yield start


@pytest.fixture
def held_lesson(serve, monkeypatch):
    """Stops a lesson once it has read its images, with the model locked, until this is set."""
    release = threading.Event()

    def held_model(*arguments, progress, **options):
        def report(stage, done, total):
            progress(stage, done, total)
            if done == total and not stage.startswith("Checking"):
                release.wait(PATIENCE)

        return Model(*arguments, progress=report, **options)

    monkeypatch.setattr("budwood.serve.app.Model", held_model)
    yield release
    release.set()
