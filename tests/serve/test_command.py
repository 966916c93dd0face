import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from budwood import Model
from budwood.cli import main
from budwood.serve import listen


@pytest.fixture
def process(folder):
    command = [sys.executable, "-m", "budwood", "serve", folder, "--port", "0", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A test run in the background inherits a SIGINT that is ignored.
    hearing = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [*command, "--threads", "1"], text=True, preexec_fn=hearing, **pipes
    ) as process:
        yield process
        process.kill()


def test_the_command_follows_another_process_with_no_failed_request(
    process, folder, unseen, client_of
):
    url = json.loads(process.stdout.readline())["url"]
    assert url.startswith("http://127.0.0.1:")
    client, model, finished = client_of(url), Model(folder), threading.Event()

    def keep_asking(picture):
        statuses = [client.predict(picture).status_code]
        while not finished.wait(0.1):
            statuses.append(client.predict(picture).status_code)
        return statuses

    def assert_current():
        response = client.predict(unseen["brick"][0], task="textures", top=99)
        info = model.info()
        assert response.headers["budwood-revision"] == str(info.revision)
        assert {each["label"] for each in response.json()["top"]} == set(info.experts[1].classes)

    with ThreadPoolExecutor(16) as pool:
        asking = pool.map(keep_asking, unseen["1"][:8] + unseen["grass"][:8])
        try:
            for number, picture in enumerate(unseen["gravel"]):  # Old files get pruned too.
                model.learn([picture], [f"gravel {number}"], task="textures")
                assert_current()
            model.undo()
            model.rename("brick", "wall")  # The same revision number again, with other classes.
            assert_current()
        finally:
            finished.set()
    assert {status for statuses in asking for status in statuses} == {200}

    process.send_signal(signal.SIGINT)
    out, err = process.communicate(timeout=60)
    assert (process.returncode, out, err.strip()) == (130, "", "")


def test_a_server_that_cannot_start_says_why(folder, tmp_path, capsys, monkeypatch):
    def refusal(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["serve", *map(str, arguments), "--port", str(taken.getsockname()[1])])
        assert stopped.value.code == 1
        return capsys.readouterr().err

    monkeypatch.delenv("BUDWOOD_TOKEN", raising=False)
    with listen("127.0.0.1", 0) as taken:
        assert "Cannot listen on 127.0.0.1" in refusal(folder)
        assert "There is no model" in refusal(tmp_path / "absent")
        assert "is no model, or a damaged one" in refusal(tmp_path, "--teach")
        assert "needs a token" in refusal(folder, "--teach", "--allow-host", "garden.example")
        assert "no host name" in refusal(folder, "--allow-host", "https://garden.example")
        assert "no spaces" in refusal(folder, "--token", "two words")
        monkeypatch.setitem(sys.modules, "uvicorn", None)
        assert "budwood[serve]" in refusal(folder)
