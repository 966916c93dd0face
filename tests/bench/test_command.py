"""Each kind of suite from end to end, on a few real digits."""

import json
import pickle
import re
import shutil
from pathlib import Path
from statistics import fmean, stdev

import pytest
from PIL import Image

import budwood
from budwood.bench import resuming, running, runs
from budwood.bench.suites import SUITES

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "bench.md").read_text(encoding="utf-8")
EXAMPLE = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)[0]
MINE = "mine.py:NearestMean"


def run_files():
    return {file.name: file.read_bytes() for file in Path("bench-results/runs").iterdir()}


def test_a_stream_suite_gives_means_beside_the_published_figures(bench, mine):
    methods = f"er,er-gmed,gem,experts,{MINE}"
    finished = bench("split-mnist", "--methods", methods, "--seeds", 2, "--json")
    assert json.loads(finished.out) == json.loads(
        Path("bench-results/split-mnist.json").read_text()
    )
    results = finished.results
    assert results[MINE]["accuracy"] > 0.8 and results["experts"]["accuracy"] > 0.8
    assert results[MINE]["published"] is None and results[MINE]["needs"] == []
    assert results["gem"]["needs"] == ["task_ids", "boundaries", "stored_images"]
    assert results["er-gmed"]["protocol"]["name"] == "GMED"

    er = results["er"]
    assert er["published"]["accuracy"] == 0.9216
    assert er["accuracy"] == pytest.approx(fmean(er["matrix"][-1]))
    assert (er["accuracy"], er["deviation"]) == (fmean(er["accuracies"]), stdev(er["accuracies"]))
    assert "tasks: 3 (not 5)" in er["differences"]
    assert any("72 training and 30 test images, not 60,000" in note for note in er["differences"])


def test_a_lossy_copy_is_marked_beside_the_figure(bench):
    out = bench("split-cifar10", "--methods", "finetune", "--image-size", 8, "--per-class", 3).out
    assert re.search(r"finetune( +-?[\d.]+%){4} +\[1\] +18\.55%", out)
    assert "Needs: nothing. Protocol: CoPE." in out
    assert re.search(r"\[1\] .*image size: 8 \(not 32\).*cifar10 is stored as JPEG", out)


def test_the_sweep_is_plotted_against_lambda(bench):
    Path("<b>$x^$.py").write_text(EXAMPLE)
    methods = "dssae@0,dssae@9,<b>$x^$.py:NearestMean"
    options = "--image-size", 8, "--per-class", 2, "--json"
    results = bench("dssae-lambda", "--methods", methods, *options, plots=True).results
    assert results["dssae@0"]["options"] == {"threshold": 0}
    assert results["dssae@0"]["experts"] == 1
    page = Path("bench-results/dssae-lambda.html").read_text(encoding="utf-8")
    assert re.findall(r'<img class="plot" src="data:image/png[^"]+" alt="([^"]+)"', page) == [
        "Accuracy along the stream",
        "Accuracy against bytes per task",
        "Accuracy against threshold",
    ]
    assert "&lt;b&gt;$x^$.py" in page and "<b>" not in page


def test_every_row_of_the_mask_rkr_tables_runs_and_forgets_nothing(bench, resnet):
    suites = ("cifar100-tasks", "masked-factors", "mask-placement")
    methods = {method for suite in suites for method in SUITES[suite].methods}
    options = "--backbone", resnet, "--image-size", 16, "--epochs", 1, "--json"
    results = bench("cifar100-tasks", "--methods", ",".join(methods), *options).results
    assert set(results) == methods
    assert {result["forgetting"] for result in results.values()} == {0}
    assert results["head"]["published"] is None  # which the paper has for its own backbones only
    by_size = ["head", "mask-rkr", "mask-lm-rm", "rkr", "full"]
    assert sorted(by_size, key=lambda name: results[name]["parameters"]) == by_size
    assert results["mask-rkr-k+"]["rank"] > results["mask-rkr"]["rank"] == 2
    assert results["rkr"]["gain"] == results["rkr"]["accuracy"] - results["head"]["accuracy"]
    assert results["head"]["gain"] is None


def test_the_table_says_once_what_all_rows_share(bench):
    lines = bench("split-mnist", "--methods", "finetune,er", "--per-class", 2).out.splitlines()
    assert lines[1].split()[:3] == ["Method", "Needs", "Accuracy"]
    assert lines[2] == "Networks: none. Features: pixels. Protocol: CoPE."
    assert "Protocol: CoPE." in Path("bench-results/split-mnist.html").read_text(encoding="utf-8")


def test_a_base_can_be_trained_on_other_data_first(bench, vit, photos):
    command = "domain-tasks", "--methods", "head,mask-rkr", "--backbone", vit, "--image-size", 16
    plain, based = bench(*command, "--json").results, bench(*command, "--base", photos, "--json")
    assert based.results["head"] == plain["head"]
    assert len(plain["head"]["matrix"]) == 2
    assert "task 1 is plain RKR" in str(plain["mask-rkr"]["differences"])
    assert "task 1" not in str(based.results["mask-rkr"]["differences"])
    floats = (plain["mask-rkr"]["parameters"] - plain["head"]["parameters"]) / (1 + 1 / 32)
    assert based.results["mask-rkr"]["parameters"] - plain["mask-rkr"]["parameters"] == floats / 32


def test_only_pretrained_methods_get_the_backbone(bench, vit):
    options = "--backbone", vit, "--image-size", 16, "--per-class", 4, "--tasks", 2, "--json"
    results = bench("cifar100-classes", *options).results
    assert {name: result["protocol"]["backbone"] for name, result in results.items()} == {
        **dict.fromkeys(("simplecil", "ranpac-frozen", "experts", "ranpac", "l2p"), str(vit)),
        "dytox": None,
    }
    assert "tasks: 2 (not 20)" in results["l2p"]["differences"]
    assert "pretraining" in results["experts"]["needs"]
    given = [(result["networks"], result["features"]) for result in results.values()]
    assert given == [([str(vit)], "class token")] * 5 + [([], "pixels")]
    assert len({result["peers"] for result in results.values()}) == 2
    assert "no augmentation" in str(results["ranpac"]["differences"])


def test_own_data_is_split_into_tasks_and_has_no_published_figure(bench, mine, photos, resnet):
    shutil.copy(next(photos.glob("0/*")), photos / "0" / "copy.png")
    result = bench("own-classes", "--data", photos, "--methods", MINE, "--json").results[MINE]
    assert [images for images, _ in result["along_stream"]] == [20, 32]
    assert "no test split, so 8 images held out" in result["differences"]
    assert not any(note.startswith("classes") for note in result["differences"])
    for suite, method in (("own-tasks", "head"), ("split-mnist", "er")):
        options = "--methods", method, "--backbone", resnet, "--tasks", 4, "--json"
        result = bench(suite, "--data", photos, *options).results[method]
        assert (len(result["matrix"]), result["published"]) == (4, None)


def test_each_data_set_that_is_named_is_a_domain(bench, photos, sets, resnet):
    data = "--data", photos, "--data", sets / "gtsrb"
    options = "--methods", "head", "--backbone", resnet, "--image-size", 16, "--json"
    assert len(bench("domain-tasks", *data, *options).results["head"]["matrix"]) == 2
    assert "Give --data once" in bench("split-mnist", *data, code=1).err


@pytest.mark.parametrize("method", ["er", "dssae", "mask-lm", MINE])
def test_a_stopped_run_goes_on_from_its_last_task(method, bench, mine, resnet, monkeypatch):
    named_tasks = "cifar100-tasks", "--backbone", resnet, "--epochs", 2, "--tasks", 3
    suite = named_tasks if method == "mask-lm" else ("split-mnist", "--per-class", 5)
    command = *suite, "--methods", method, "--image-size", 16, "--json"
    unbroken = bench(*command, "--out", "unbroken").results[method]
    save, tasks_done = resuming.Snapshot.save, []

    def stopping(snapshot, state):
        save(snapshot, state)
        tasks_done.append(len(state[1].matrix))
        if tasks_done == [1, 2]:
            raise KeyboardInterrupt

    monkeypatch.setattr(resuming, "LEAST_SECONDS", 0)
    monkeypatch.setattr(resuming.Snapshot, "save", stopping)
    bench(*command, code=130)
    resumed = bench(*command).results[method]
    assert tasks_done == [1, 2, 3]
    assert all(resumed[key] == unbroken[key] for key in ("matrix", "along_stream", "stored_bytes"))
    assert not list(resuming.cache_folder("unfinished-runs").iterdir())


def test_a_snapshot_that_cannot_be_written_or_read_is_done_without(monkeypatch):
    monkeypatch.setattr(resuming, "LEAST_SECONDS", 0)
    snapshot = resuming.Snapshot("key")
    snapshot.save(lambda: "cannot be pickled")
    assert snapshot.load("fresh") == "fresh"
    snapshot.save("saved")
    assert snapshot.load("fresh") == "saved"
    snapshot.file.write_bytes(snapshot.file.read_bytes()[:200])
    assert snapshot.load("fresh") == "fresh"


def test_an_edit_repeats_the_runs_of_the_methods_that_import_the_file(bench, monkeypatch):
    source = shutil.copytree(Path(budwood.__file__).parent, "source")
    monkeypatch.setattr(resuming, "PACKAGE", Path(source))
    command = "split-mnist", "--methods", "finetune,mir", "--per-class", 2
    bench(*command)
    with Path(source, "baselines/er.py").open("a") as file:
        file.write("EDITED = True\n")
    bench(*command)
    assert sorted(name.partition("-")[0] for name in run_files()) == ["finetune", "mir", "mir"]


def test_a_stopped_suite_goes_on_and_ends_as_an_unbroken_one(bench, monkeypatch):
    command = "fuzzy-mnist", "--methods", "finetune,er", "--seeds", 2, "--json"
    unbroken = bench(*command, "--out", "unbroken").results
    perform, performed = runs.perform, []

    def stopping(run, *others):
        performed.append((run.method.name, run.seed))
        if len(performed) == 3:
            raise KeyboardInterrupt
        return perform(run, *others)

    monkeypatch.setattr(runs, "perform", stopping)
    bench(*command, code=130)
    resumed = bench(*command).results
    assert performed[2:] == [("er", 0), ("er", 0), ("er", 1)]
    assert [r["matrix"] for r in resumed.values()] == [r["matrix"] for r in unbroken.values()]

    next(Path("bench-results/runs").iterdir()).write_text("{")
    assert "is damaged. Delete it" in bench(*command, code=1).err


def test_a_failed_run_is_reported_beside_the_others_and_not_kept(bench, mine):
    Path("flaky.py").write_text(
        f"{EXAMPLE}\n"
        "class Flaky(NearestMean):\n"
        "    def finish(self): 1 / self.setting.seed\n"
        "class Diverging(NearestMean):\n"
        "    def finish(self): self.layer = torch.nn.PReLU(init=torch.nan)\n"
    )
    methods = f"flaky.py:Diverging,flaky.py:Flaky,{MINE}"
    finished = bench("split-mnist", "--methods", methods, "--seeds", 2, "--json", code=1)
    seeds = {name: len(result["accuracies"]) for name, result in finished.results.items()}
    assert seeds == {"flaky.py:Flaky": 1, MINE: 2} and len(run_files()) == 3
    assert "1 failed seed left out" in finished.results["flaky.py:Flaky"]["differences"]
    assert [each["seed"] for each in json.loads(finished.out)["failures"]] == [0, 1, 0]
    assert re.search(r"Flaky, seed 0: ZeroDivisionError.*\(flaky.py, line \d+\)", finished.err)
    assert "Training diverged" in Path("bench-results/split-mnist.html").read_text(encoding="utf-8")
    alone = bench("split-mnist", "--methods", "flaky.py:Diverging", code=1, plots=True)
    assert "1 run failed" in alone.err


def test_the_manuals_adapter_runs_and_each_backbone_has_its_own_report(bench, resnet, vit):
    page = (DOCS / "adapters.md").read_text(encoding="utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    Path("mine.py").write_text(example)
    for name, backbone in {"resnet": resnet, "vit": vit}.items():
        shutil.copytree(backbone, f"my/{name}")
        options = "--backbone", f"my/{name}", "--image-size", 16, "--epochs", 1
        out = bench("cifar100-tasks", "--methods", "head,mine.py:Shifts", *options).out
        assert re.search(r" Gain .* Time +CPU\n", out) and f"cifar100-tasks.my-{name}.html" in out
    assert sorted(file.name for file in Path("bench-results").glob("*.json")) == [
        "cifar100-tasks.my-resnet.json",
        "cifar100-tasks.my-vit.json",
    ]


def test_a_run_is_repeated_when_anything_that_decides_it_changes(bench, mine, photos):
    def runs_after(*options):
        bench("split-mnist", "--methods", MINE, *options)
        return len(run_files())

    assert runs_after("--data", photos) == 1
    moved = shutil.move(photos, "elsewhere")
    assert runs_after("--data", moved) == 1
    assert runs_after("--data", moved, "--tasks", 1) == 2
    mine.write_text(EXAMPLE + "\nEDITED = True\n")
    assert runs_after("--data", moved) == 3
    Image.new("L", (8, 8)).save(next(Path(moved).glob("0/*")))
    assert runs_after("--data", moved) == 4


def test_runs_travel_to_workers_that_check_their_data(bench, mine, photos, monkeypatch):
    def spread(address, function, items):
        mine.unlink()  # A worker has only what is sent.
        before_work()
        return map(*pickle.loads(pickle.dumps((function, items))))

    monkeypatch.setattr(running, "spread", spread)
    command = "split-mnist", "--methods", MINE, "--data", photos, "--json"
    here = bench(*command, "--out", "here").results[MINE]
    before_work = list
    assert bench(*command, "--ray", "cluster").results[MINE]["matrix"] == here["matrix"]
    mine.write_text(EXAMPLE)
    before_work = next(photos.glob("0/*")).unlink
    assert "differs from this" in bench(*command, "--ray", "cluster", "--seeds", 2, code=1).err


def test_lists_the_suites_and_what_each_method_needs(bench):
    listing = json.loads(bench("--list", "--json").out)
    assert [suite["name"] for suite in listing["suites"]] == list(SUITES)
    assert all(f"`{name}`" in MANUAL for name in SUITES)
    pages = (DOCS / name for name in ("bench.md", "methods.md", "dssae.md"))
    documented = "".join(page.read_text(encoding="utf-8") for page in pages)
    assert all(f"`{method['name']}`" in documented for method in listing["methods"])
    assert re.search(r"l2p +streams +boundaries, stored images, pretraining", bench("--list").out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("split-mnst", "no suite 'split-mnst'"),
        ("split-mnist --methods er,rkr", "no method 'rkr'"),
        ("split-mnist --methods l2p", "l2p needs a pretrained backbone"),
        ("fuzzy-mnist --methods gem", "gem needs task boundaries"),
        ("dssae-lambda --methods dssae@nan", "a number from 0 up"),
        ("split-mnist --tasks 7", "6 classes cannot make 7 tasks"),
        ("split-mnist --first-task 6", "6 classes cannot make a first task of 6 and 1 later task"),
        ("split-mnist --class-order 0,1,2", "just once: '3', '4', '5'"),
        ("split-mnist --class-order 0,1,2,3,4,5,5", "just once: '5'"),
        ("split-mnist --class-order 0,1,2,3,4,five", "The data has no 'five'"),
        ("split-mnist --class-order random", "Give shuffled, name"),
        ("split-mnist --methods er --set alpha=1", "No method here takes 'alpha'"),
        ("split-mnist --methods er --set mir.steps=1", "No method here takes 'mir.steps'"),
        ("split-mnist --methods er --set steps=1.5", "steps cannot be '1.5'"),
        ("split-mnist --methods er --set batch_size=0", "greater than 0"),
        ("split-mnist --methods er --set learning_rate=inf", "should be finite"),
        ("split-mnist --set steps", "NAME=VALUE"),
        ("split-mnist --domain-column camera", "has no domains"),
        ("--report", "holds no such results"),
        ("own-classes", "Name them with --data"),
        ("split-mnist --data nowhere", "does not exist"),
        ("split-mnist --methods absent.py:A", "absent.py cannot be read"),
        ("split-mnist --methods mine.py", "Name the class too"),
        ("split-mnist --methods mine.py:Other", "defines no 'Other'"),
        ("split-mnist --methods mine.py:Learner", "must also define: observe, predict"),
        ("split-mnist --methods mine.py:torch", "must subclass budwood.bench.Learner"),
        (f"cifar100-tasks --methods {MINE}", "must subclass budwood.bench.Adapter"),
        ("split-mnist --methods broken.py:A", "fails to load: SyntaxError"),
        ("cifar100-tasks --backbone patches", "needs a pretrained backbone"),
    ],
)
def test_refuses_before_any_run(bench, mine, arguments, message):
    Path("broken.py").write_text("class A(")
    assert message in bench(*arguments.split(), code=1).err
    assert not Path("bench-results").exists()


def test_refuses_data_that_cannot_be_tested(bench, photos):
    command = "split-mnist", "--methods", "er", "--data", photos
    (photos / "rare").mkdir()
    Image.new("L", (8, 8)).save(photos / "rare" / "only.png")
    assert "a second, different image of 'rare'" in bench(*command, code=1).err
    (photos / "rare" / "cut.png").write_bytes(b"\x89PNG")
    assert "cut.png: not an image" in bench(*command, code=1).err
