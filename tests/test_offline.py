"""Once the networks are downloaded, no command opens a connection or reports its use."""

import json
import os
import subprocess
import sys

from pictures import digits
from PIL import Image
from tiny_backbones import save_tiny_backbone

SWITCHES = {
    "onnxruntime": ("ORT_DISABLE_TELEMETRY", "1"),
    "huggingface_hub": ("HF_HUB_DISABLE_TELEMETRY", "1"),
    "ray": ("RAY_USAGE_STATS_ENABLED", "0"),
}
# Python's hook cannot see native code, so the switch of each such library is read as it loads.
WATCHED = f"""
import json, os, runpy, sys

def watch(event, details):
    is_off = True
    if event == "import" and (switch := {SWITCHES}.get(details[0])):
        is_off = os.environ.get(switch[0]) == switch[1]
    if not is_off or event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print("Refused:", event, details[:2], file=sys.stderr, flush=True)
        os._exit(3)

sys.addaudithook(watch)
"""
COMMANDS = """
learn model taught --backbone ours/tiny --image-size 32 --adapter head --task digits
stream model later --task digits
predict model test
predict model test --fast --json
predict model test --heatmaps why
evaluate model test --report report.html
calibrate model test --precision 0.5
suggest model test
audit model taught
embed model test --out features.parquet
info model
rename model 0 zero
forget model 1
undo model
redo model
pack model task.safetensors --task digits
add other task.safetensors
export model exported
"""
RUN_COMMANDS = """
from budwood.cli import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as stop:
        assert not stop.code, command
import ray
"""


def watched(code, *arguments, home):
    environment = {
        "HOME": str(home),
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-c", WATCHED + code, *arguments]
    return subprocess.run(command, env=environment, cwd=home.parent, capture_output=True, text=True)


def test_no_command_opens_a_connection(tmp_path):
    home, commit = tmp_path / "home", "a" * 40
    downloaded = home / ".cache/huggingface/hub/models--ours--tiny"
    save_tiny_backbone("vit", downloaded / "snapshots" / commit)
    (downloaded / "refs").mkdir()
    (downloaded / "refs/main").write_text(commit)
    for name, skip in (("taught", 0), ("later", 20), ("test", 40)):
        for number, (image, label) in enumerate(zip(*digits("012", 12, skip), strict=True)):
            (tmp_path / name / label).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(tmp_path / name / label / f"{number}.png")

    done = watched(RUN_COMMANDS, *COMMANDS.strip().splitlines(), home=home)
    assert done.returncode == 0 and "could not be compiled" not in done.stderr, done.stderr
    example = "runpy.run_path('exported/example.py', run_name='__main__')"
    done = watched(example, next(tmp_path.glob("test/2/*")), home=home)
    assert (done.stderr, json.loads(done.stdout)["task"]) == ("", "digits")
    # Such as the device id and the queue of events that ONNX Runtime would write.
    assert {path.name for path in home.glob("*/*")} == {"huggingface", "budwood"}


def test_the_watch_sees_a_connection_and_a_switch_left_on(tmp_path):
    listening = "import socket; ours = socket.create_server(('127.0.0.1', 0))"
    for code in (f"{listening}; socket.socket().connect(ours.getsockname())", "import onnxruntime"):
        assert watched(code, home=tmp_path / "home").returncode == 3
