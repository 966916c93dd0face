"""Slow clients, vast pictures, many files and odd machines."""

import io
import mimetypes
import select
import socket
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from PIL import Image

from budwood.data import decoding, images
from budwood.serve import listening, uploads

HEADERS = (
    b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n"
    b"Content-Type: multipart/form-data; boundary=edge\r\n"
)
OPENING = b'\r\n--edge\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'


@pytest.fixture
def connect():
    """Opens a connection to the test's own server, and sends the start of a request."""
    with ExitStack() as stack:

        def start(client, sent):
            address = "127.0.0.1", client.base_url.port
            connection = stack.enter_context(socket.create_connection(address, 60))
            connection.sendall(sent)
            return connection

        yield start


def drip(connection):
    """Sends a byte at a time until the server has its say, which is nothing if it hangs up."""
    try:
        for _ in range(3000):
            if select.select([connection], [], [], 0.02)[0]:
                return connection.recv(100)
            connection.sendall(b"x")
    except ConnectionError:
        return b""
    raise AssertionError("The server put up with it.")


def test_an_upload_that_is_never_silent_but_too_slow_is_ended(serve, connect, monkeypatch):
    monkeypatch.setattr(uploads, "SECONDS_BEHIND", 0.2)
    assert drip(connect(serve(), HEADERS + OPENING)).startswith(b"HTTP/1.1 408")


def test_slow_uploads_give_their_places_to_others(serve, connect, unseen, monkeypatch, eventually):
    client = serve(queue=1)
    slow = connect(client, HEADERS + OPENING)
    eventually(lambda: client.get("/health").json()["busy"])
    monkeypatch.setattr(uploads, "SECONDS_BEHIND_WHEN_FULL", 0)
    assert client.predict(unseen["0"][0]).status_code == 200
    assert slow.recv(100).startswith(b"HTTP/1.1 408")
    assert not client.get("/health").json()["busy"]


def test_endless_headers_are_ended_but_a_request_under_way_is_not(serve, connect, monkeypatch):
    monkeypatch.setattr(listening, "SECONDS_FOR_HEADERS", 0.5)
    client = serve()
    under_way = connect(client, HEADERS + OPENING)
    assert drip(connect(client, HEADERS + b"Endless: ")) == b""
    assert select.select([under_way], [], [], 0)[0] == []


def test_vast_pictures_are_decoded_one_at_a_time_while_small_ones_pass(
    serve, unseen, monkeypatch, eventually
):
    monkeypatch.setattr(images, "PIXEL_BUDGET", images.Budget(300 * 300))
    client, vast, release, decoded = serve(), io.BytesIO(), threading.Event(), []
    Image.new("RGBA", (400, 400)).save(vast, "PNG")
    to_pixels = decoding.to_pixels

    def held(image, *arguments):
        if image.width == 400:
            decoded.append(image)
            release.wait(60)
        return to_pixels(image, *arguments)

    monkeypatch.setattr(decoding, "to_pixels", held)
    with ThreadPoolExecutor(6) as pool:
        answers = [pool.submit(client.predict, vast.getvalue()) for _ in range(6)]
        try:
            eventually(lambda: decoded)
            assert {client.predict(each).status_code for each in unseen["0"]} == {200}
            assert len(decoded) == 1
        finally:
            release.set()
    assert {answer.result().status_code for answer in answers} == {200}


def test_a_lesson_of_large_photos_opens_one_temporary_file(serve, unseen, monkeypatch):
    opened, temporary_file = [], tempfile.TemporaryFile

    def counted(**options):
        opened.append(temporary_file(**options))
        return opened[-1]

    monkeypatch.setattr(tempfile, "TemporaryFile", counted)
    client = serve(teach=True, upload_bytes=2_000_000)
    photos = [picture.ljust(1_100_000, b"\0") for picture in unseen["gravel"]]
    assert client.finished(client.teach(photos, "gravel"))["update"]["images"] == 12
    assert [file.closed for file in opened] == [True]


def test_media_types_do_not_come_from_the_system(serve, monkeypatch):
    mimetypes.init()
    for suffix in (".js", ".css", ".html"):
        monkeypatch.setitem(mimetypes.types_map, suffix, "text/plain")
    assert mimetypes.guess_type("page.js")[0] == "text/plain"
    client = serve()
    for path, kind in {
        "/static/page.js": "javascript",
        "/static/page.css": "css",
        "/": "html",
    }.items():
        assert client.get(path).headers["content-type"] == f"text/{kind}; charset=utf-8"
    assert client.get("/static/pages.py").status_code == 404
