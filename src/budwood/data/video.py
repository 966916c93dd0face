"""Frames at a chosen rate from a video file, a webcam or an RTSP address, through PyAV."""

import io
import logging
import math
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from queue import Empty, Queue
from typing import Any

from PIL import Image

from budwood.data import formats, limits
from budwood.data.frames import Frame
from budwood.data.listing import File, Listing, stem
from budwood.data.samples import Sample
from budwood.errors import DataError
from budwood.extras import has_extra, require_extra
from budwood.wording import cause

LIVE = re.compile(r"rtsps?://.*|webcam(:.+)?|/dev/video\d+", re.IGNORECASE | re.DOTALL)
# A playlist under a video's name would have FFmpeg open other files, or fetch addresses.
CONTAINERS = "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo,h264,hevc"
PATIENCE = 10  # seconds of silence, after which a connection counts as lost
PAUSES = (0.5, 1, 2, 5, 10)  # seconds before each attempt to connect again; the last repeats
UNSTATED_FRAMES = 2**30  # what an AVI that was written to a pipe says
FRAMES_TO_LEARN, LEARNED_SIDE = 16, 1024  # of each clip


def is_live(given: object) -> bool:
    """A file or folder that is called 'webcam' comes first."""
    if not isinstance(given, str) or not LIVE.fullmatch(given):
        return False
    return ":" in given or not (Path(given).is_file() or Path(given).is_dir())


def is_video(given: object) -> bool:
    is_named = isinstance(given, str | Path) and formats.has_suffix(given, formats.VIDEOS)
    return is_live(given) or (is_named and not Path(str(given)).is_dir())


@dataclass(frozen=True)
class Clip:
    file: File

    @property
    def name(self) -> str:
        return self.file.name

    def frames(self, fps: float, longest_side: int | None = None) -> Iterator[Frame]:
        """A clip that is cut off gives its frames up to there, and then a DataError."""
        with self._opened() as (container, stream):
            start, due, now = None, 0.0, 0.0
            period = 1 / float(stream.guessed_rate or 25)
            for number, frame in enumerate(container.decode(stream)):
                stamp = number * period if frame.time is None else frame.time
                start = stamp if start is None else start
                if (now := stamp - start) + period / 2 >= due:
                    due = (math.floor((now + period / 2) * fps) + 1) / fps
                    yield Frame(self.name, _upright(frame, longest_side), round(now, 3))
            if start is None:
                raise DataError("the video has no frames")
            is_short = now + 2 * period + 1 < (length := _length(container, stream))
            # Matroska states only the whole file's length, and the sound may run on.
            if is_short and (stream.duration or self._last_time() + 1 < length):
                raise DataError(f"the video is cut off at {now:.1f} s of {length:.1f} s")

    def length(self) -> float:
        """In seconds, or 0 if it does not say."""
        with self._opened() as opened:
            return _length(*opened)

    def _last_time(self) -> float:
        with self._opened() as (container, _):
            packets = (packet for packet in container.demux() if packet.pts is not None)
            return float(
                max(((p.pts + (p.duration or 0)) * p.time_base for p in packets), default=0)
            )

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        require_extra("video")
        import av

        content = self.file.fetch()
        source = io.BytesIO(content) if isinstance(content, bytes) else str(content.absolute())
        options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "file"}
        try:
            with av.open(source, container_options=options, metadata_errors="ignore") as container:
                yield container, _stream_of(container)
        except (av.FFmpegError, OSError) as error:
            raise DataError(f"the video is cut off, damaged or no video: {cause(error)}") from error


@dataclass(frozen=True, repr=False)
class Camera:
    address: str

    @property
    def name(self) -> str:
        """Only the host, since cameras take a password before it, in the path or in the query."""
        scheme, is_url, rest = self.address.partition("://")
        host = re.fullmatch(r"(?:[^/]*@)?([\w.-]+(?::\d+)?)(?:[/?][^@]*)?", rest)
        return f"{scheme}://{host[1] if host else 'camera'}" if is_url else self.address

    def frames(self, fps: float) -> Iterator[Frame]:
        """Always the newest frame, for ever. Only a source that never gave one is an error."""
        require_extra("video")
        newest: Queue[Any] = Queue()
        stop, began = threading.Event(), time.monotonic()
        threading.Thread(target=self._receive, args=(newest, stop), daemon=True).start()
        try:
            while True:
                if isinstance(item := newest.get(), Exception):
                    raise item
                frame, arrival = item
                due = time.monotonic() + 1 / fps
                yield Frame(self.name, _upright(frame), round(arrival - began, 3))
                time.sleep(max(0, due - time.monotonic()))
        finally:
            stop.set()

    def _receive(self, newest: Queue[Any], stop: threading.Event) -> None:
        failures = None  # since the last frame
        while not stop.is_set():
            fault = "it ended"
            try:
                with closing(self._connect()) as container:
                    for frame in container.decode(_stream_of(container)):
                        if stop.is_set():
                            return
                        failures = count()
                        with suppress(Empty):
                            newest.get_nowait()
                        newest.put((frame, time.monotonic()))
            except DataError as error:
                fault = str(error)
            except Exception as error:  # Its own text would hold the address, password and all.
                fault = getattr(error, "strerror", None) or type(error).__name__
            if failures is None:
                newest.put(DataError(f"it cannot be opened: {fault}"))
                return
            if not (attempt := next(failures)):
                logging.getLogger("budwood").warning(f"Lost {self.name} ({fault}). Trying again.")
            stop.wait(PAUSES[min(attempt, len(PAUSES) - 1)])

    def _connect(self) -> Any:
        import av

        if "://" in self.address:
            return av.open(self.address, "r", "rtsp", {"rtsp_transport": "tcp"}, timeout=PATIENCE)
        device = self.address.partition(":")[2] or self.address.removeprefix("webcam") or "0"
        if sys.platform == "win32":
            return av.open(f"video={device}", "r", "dshow")
        if sys.platform == "darwin":
            return av.open(device, "r", "avfoundation", {"framerate": "30"})
        return av.open(f"/dev/video{device}" if device.isdigit() else device, "r", "v4l2")


def clips_in(listing: Listing) -> dict[tuple[str, ...], Clip]:
    """But not a phone's Live Photo, which goes with the picture of its name."""
    if listing.images and not has_extra("video"):  # They are named in the notes.
        return {}
    stills = {(*path[:-1], stem(path[-1])) for path in listing.images}
    return {
        path: Clip(file)
        for path, file in listing.others.items()
        if formats.has_suffix(path[-1], formats.VIDEOS)
        if (*path[:-1], stem(path[-1])) not in stills
    }


def with_frames(listing: Listing) -> Listing:
    """A few frames, spread evenly, take the place of each clip."""
    clips, frames = clips_in(listing), {}
    for path, clip in clips.items():
        try:
            fps = min(2, FRAMES_TO_LEARN / (clip.length() or FRAMES_TO_LEARN))
            for frame in clip.frames(fps, LEARNED_SIDE):
                frame.image.save(jpeg := io.BytesIO(), "JPEG", quality=95)
                at = f" at {frame.time:.1f} s"
                frames[*path[:-1], path[-1] + at] = File(clip.name + at, jpeg.getvalue)
        except DataError as error:
            frames[path] = File(clip.name, Sample.bad(clip.name, str(error)).fetch)  # type: ignore[arg-type]
    others = {path: file for path, file in listing.others.items() if path not in clips}
    return replace(listing, images=listing.images | frames, others=others)


def _stream_of(container: Any) -> Any:
    if not (stream := container.streams.best("video")) or not stream.codec_context:
        raise DataError("it holds no video that can be decoded")
    limits.PIXELS.check(stream.width * stream.height, "the video's frame")
    return stream


def _length(container: Any, stream: Any) -> float:
    if container.format.name == "avi":  # FFmpeg shortens its duration to fit a cut-off file.
        return float(stream.frames * stream.time_base) if stream.frames < UNSTATED_FRAMES else 0
    if stream.frames and stream.average_rate:
        return min(float(stream.frames / stream.average_rate), _stated(stream) or math.inf)
    return _stated(stream) or (container.duration or 0) / 1e6


def _stated(stream: Any) -> float:
    return float((stream.duration or 0) * stream.time_base)


def _upright(frame: Any, longest_side: int | None = None) -> Image.Image:
    scale = min(1, (longest_side or math.inf) / max(frame.width, frame.height))
    width, height = (max(1, round(side * scale)) for side in (frame.width, frame.height))
    rgb = frame.to_ndarray(format="rgb24", width=width, height=height, interpolation="AREA")
    image = Image.fromarray(rgb)
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image
