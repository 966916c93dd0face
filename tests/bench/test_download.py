"""Fetching a data set, from a stand-in for the Hugging Face Hub on 127.0.0.1."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from budwood.bench.catalogue import locate
from budwood.data import Columns
from budwood.errors import DataError

COMMIT = "c0ffee" + "0" * 34
REPOSITORY = "uoft-cs/cifar100"
# The Hub's client reads its address when it is imported, so these share one new process.
COMMANDS = """
from budwood.cli import main
for suite in ("split-cifar100", "split-mnist"):
    try:
        main(["bench", suite, *"--methods finetune --image-size 8 --json".split()])
    except SystemExit as stop:
        print(stop.code)
"""


@pytest.fixture
def hub(tmp_path, write_parquet):
    """Its address, and the files that were fetched from it."""
    files, fetched = {}, []
    for split, skip in (("train", 0), ("test", 3), ("extra", 6)):
        write_parquet(tmp_path / split, 3, skip, columns=("img", "fine_label"))
        files[f"cifar100/{split}-00000-of-00001.parquet"] = (tmp_path / split).read_bytes()
    tree = [{"type": "file", "path": p, "size": len(c), "oid": COMMIT} for p, c in files.items()]
    pages = {
        f"/api/datasets/{REPOSITORY}/revision/main": {"id": REPOSITORY, "sha": COMMIT},
        f"/api/datasets/{REPOSITORY}/tree/{COMMIT}": tree,
    }
    pages = {path: json.dumps(page).encode() for path, page in pages.items()}
    pages |= {f"/datasets/{REPOSITORY}/resolve/{COMMIT}/{p}": c for p, c in files.items()}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            page = pages.get(unquote(urlsplit(self.path).path), b"")
            self.send_response(200 if page else 404)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{hashlib.sha256(page).hexdigest()}"')
            self.send_header("Content-Length", str(len(page)))
            self.end_headers()
            return page

        def do_GET(self):
            if self.path.endswith(".parquet"):
                fetched.append(self.path.rpartition("/")[2].partition("-")[0])
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", fetched
        server.shutdown()


def test_downloads_a_set_or_says_how_to_supply_it(hub, tmp_path):
    address, fetched = hub
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("HF_", "HUGGING", "BUDWOOD_")) and "proxy" not in name.lower()
    }
    environment |= {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "cache")}
    environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1"}
    finished = subprocess.run(
        [sys.executable, "-c", COMMANDS], env=environment, capture_output=True, text=True
    )
    report, *codes = finished.stdout.splitlines()
    assert codes == ["0", "1"], finished.stderr
    assert json.loads(report)["results"][0]["along_stream"][-1][0] == 18
    assert sorted(fetched) == ["test", "train"]
    assert "ylecun/mnist could not be downloaded" in finished.stderr
    assert "Set BUDWOOD_DATA to a folder in which mnist/ holds train.parquet" in finished.stderr


def test_a_set_that_the_hub_lacks_must_be_supplied():
    with pytest.raises(DataError, match=r"no copy on the Hub\. Set BUDWOOD_DATA .* ucf101/"):
        locate("ucf101", Columns())
