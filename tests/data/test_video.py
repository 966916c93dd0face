import socket
import threading
import time
from itertools import islice
from types import SimpleNamespace

import av
import numpy as np
import pytest
from clips import passing, write_clip
from PIL import Image

from budwood.data import Columns, Preprocessing, open_labelled, open_scenes, video
from budwood.errors import DataError
from budwood.results import Unreadable


def frames(given, fps=2):
    scenes, _ = open_scenes(given, Columns(), Preprocessing(8))
    return (frame for scene in scenes for frame in scene.frames(fps))


def counting(count):
    return (Image.new("L", (32, 16), 2 * number) for number in range(count))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "mts"])
def test_frames_come_at_the_chosen_rate(tmp_path, suffix):
    clip = write_clip(tmp_path / f"clip.{suffix}", counting(30))
    found = list(frames(clip))
    assert [frame.time for frame in found] == [0, 0.5, 1, 1.5, 2, 2.5]
    assert np.allclose(
        [frame.image.getpixel((0, 0))[0] for frame in found], range(0, 60, 10), atol=2
    )
    assert len(list(frames(clip, 100))) == 30


def test_a_phones_clip_is_turned_upright(tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", [Image.linear_gradient("L").resize((32, 16))] * 2)
    content, one = clip.read_bytes(), 1 << 16
    at = content.index(b"tkhd") + 44
    clockwise = np.array([0, one, 0, -one, 0, 0, 0, 0, 1 << 30], ">i4").tobytes()
    clip.write_bytes(content[:at] + clockwise + content[at + 36 :])
    image = next(frames(clip)).image
    assert image.size == (16, 32) and image.getpixel((0, 0))[0] > 200 > image.getpixel((15, 0))[0]


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_cut_off_clip_gives_what_it_has_and_says_so(tmp_path, name, options):
    clip = write_clip(tmp_path / name, passing([("grass", 0, 6)], 6), **options)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    *good, last = frames(clip)
    assert 1 < len(good) < 10 and isinstance(last, Unreadable) and "cut off" in last.error


@pytest.mark.parametrize("name", ["a.avi", "a.mkv"])
def test_sound_neither_hides_a_cut_nor_passes_for_one(tmp_path, name):
    with av.open(str(clip := tmp_path / name), "w") as container:
        pictures = container.add_stream("mjpeg", 10, width=32, height=16, pix_fmt="yuvj420p")
        sound = container.add_stream("pcm_s16le", 8000, layout="mono")
        for number, image in enumerate(counting(100)):
            if number < 80:
                container.mux(pictures.encode(av.VideoFrame.from_image(image)))
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 800 * number
            container.mux(sound.encode(silence))
    assert [frame.time for frame in frames(clip, fps=1)] == list(range(8))
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    *good, last = frames(clip)
    assert good and isinstance(last, Unreadable) and "cut off" in last.error


def test_an_avi_that_was_written_to_a_pipe_is_whole(tmp_path):
    clip = tmp_path / "a.avi"
    with clip.open("wb") as file, av.open(SimpleNamespace(write=file.write), "w", "avi") as piped:
        stream = piped.add_stream("mjpeg", 10, width=32, height=16, pix_fmt="yuvj420p")
        for image in counting(30):
            piped.mux(stream.encode(av.VideoFrame.from_image(image)))
    assert [frame.time for frame in frames(clip, fps=1)] == [0, 1, 2]


def test_a_playlist_under_a_videos_name_is_not_followed(tmp_path):
    write_clip(tmp_path / "other.mp4", counting(3))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    (only,) = frames(tmp_path / "list.mp4")
    assert "no video" in only.error


def test_clips_in_class_folders_give_a_few_frames(folder):
    root = folder("cat/live.png")
    for name, count in ("cat/live.mov", 5), ("cat/short.mp4", 10), ("dog/long.mp4", 120):
        write_clip(root / name, counting(count))
    labels = [sample.label for sample in open_labelled(root, purpose="learn")]
    assert labels == ["cat"] * 3 + ["dog"] * video.FRAMES_TO_LEARN


def test_a_live_source_drops_frames_and_outlasts_a_lost_connection(tmp_path, monkeypatch, caplog):
    clip, attempts, seen = write_clip(tmp_path / "clip.mp4", counting(100)), [], threading.Event()

    def connect(camera):
        attempts.append(camera)
        if len(attempts) == 2:
            raise ConnectionRefusedError(111, "Connection refused", camera.address)
        if len(attempts) > 2:
            seen.set()
            time.sleep(0.2)
        return av.open(str(clip))

    monkeypatch.setattr(video.Camera, "_connect", connect)
    monkeypatch.setattr(video, "PAUSES", (0.01,))
    live = frames("rtsp://me:secret@127.0.0.1/stream", 1000)
    first = next(live)
    assert seen.wait(30)
    later = [frame.image.getpixel((0, 0))[0] for frame in islice(live, 3)]
    live.close()
    assert first.name == "rtsp://127.0.0.1" and len(later) == 3
    assert later != [2, 4, 6]  # as a queue of old frames would give
    assert "Lost rtsp://127.0.0.1" in caplog.text and "secret" not in caplog.text


@pytest.mark.parametrize("form", ["me:secret@{}/a", "me:se@cret@{}", "{}/a?password=secret"])
def test_a_camera_that_hangs_up_is_reported_without_its_password(form, capfd):
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=lambda: server.accept()[0].close(), daemon=True).start()
        host = f"127.0.0.1:{server.getsockname()[1]}"
        (only,) = frames(address := "rtsp://" + form.format(host))
    assert only.path == f"rtsp://{host}" and "cannot be opened" in only.error
    with pytest.raises(DataError) as refusal:
        open_labelled(address, purpose="learn")
    assert "cret" not in f"{only} {refusal.value} {capfd.readouterr()}"


@pytest.mark.parametrize("address", ["rtsp://me:123/secret@cam/a", "rtsp://cam/u=me@x&p=secret"])
def test_an_unclear_address_is_not_shown(address):
    assert video.Camera(address).name == "rtsp://camera"
