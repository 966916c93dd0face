"""A backbone by its id, with no network."""

import json
import shutil

import httpx
import huggingface_hub
import pytest
import torch
from tiny_backbones import save_tiny_backbone

from budwood import BackboneError, Model
from budwood.backbones import load_backbone
from budwood.backbones.checkpoint import read_checkpoint
from budwood.backbones.companion import has_companion
from budwood.backbones.files import PINNED, Files
from budwood.config import DEFAULT_BACKBONE

COMMIT = "0" * 40
IMAGES = [torch.full((8, 8), shade, dtype=torch.uint8) for shade in (0, 255)]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "cache"


@pytest.fixture
def snapshot(cache):
    repository = cache / "models--someone--tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(COMMIT)
    return save_tiny_backbone("vit", repository / "snapshots" / COMMIT)


def test_offline_a_model_works_until_its_backbone_leaves_the_cache(snapshot, tmp_path):
    folder = tmp_path / "model"
    Model(folder, backbone="someone/tiny", image_size=16).learn(IMAGES, ["dark", "light"])
    assert [each.label for each in Model(folder).predict(IMAGES)] == ["dark", "light"]
    (snapshot / "model.safetensors").unlink()
    with pytest.raises(BackboneError, match=r"hf download someone/tiny .* model\.safetensors"):
        Model(folder).predict(IMAGES)
    assert Model(folder).info().classes == ["dark", "light"]


def test_a_download_that_fails_with_no_os_error_says_what_to_fetch(cache, monkeypatch):
    def refused(*_, **__):
        raise huggingface_hub.errors.XetDownloadError("cut off")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refused)
    with pytest.raises(BackboneError, match="hf download someone/tiny"):
        load_backbone("someone/tiny", 16, torch.device("cpu"))


@pytest.mark.parametrize("argument", [{"pretrained": True}, {"checkpoint_path": "weights.pth"}])
def test_a_configuration_cannot_ask_for_other_weights(snapshot, argument):
    config = json.loads((snapshot / "config.json").read_text())
    config["model_args"] |= argument
    (snapshot / "config.json").write_text(json.dumps(config))
    with pytest.raises(BackboneError, match="multiple values"):
        load_backbone("someone/tiny", 16, torch.device("cpu"))


def hub_error(kind):
    response = httpx.Response(401, request=httpx.Request("HEAD", "https://huggingface.co"))
    return getattr(huggingface_hub.errors, kind)("refused", response=response)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("GatedRepoError", "is gated.*hf auth login"), ("RepositoryNotFoundError", "no public model")],
)
def test_the_hubs_refusal_is_explained(cache, monkeypatch, kind, cause):
    def refused(*_, **__):
        raise hub_error(kind)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refused)
    with pytest.raises(BackboneError, match=cause):
        load_backbone("someone/tiny", 16, torch.device("cpu"))


def test_a_checkpoint_that_the_hub_has_in_shards_is_called_sharded(snapshot, monkeypatch):
    def download(name, filename, revision):
        if not filename.endswith("index.json"):
            raise hub_error("RemoteEntryNotFoundError")
        return snapshot / filename

    (snapshot / "model.safetensors").unlink()
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    with pytest.raises(BackboneError, match="is sharded"):
        load_backbone("someone/tiny", 16, torch.device("cpu"))


def test_offline_a_missing_preprocessor_file_is_settled_by_the_cached_listing(snapshot):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(depths=[1] * 4, hidden_sizes=[64] * 4, layer_type="basic")
    transformers.ResNetModel(config).save_pretrained(snapshot)
    with pytest.raises(BackboneError, match=f"whether it has one.*--backbone .*{COMMIT}"):
        load_backbone("someone/tiny", 16, torch.device("cpu"))

    files = {path.name: {"size": 1, "blob_id": COMMIT} for path in snapshot.iterdir()}
    listing = snapshot.parents[1] / "trees" / f"{COMMIT}.json"  # as `hf download` leaves it
    listing.parent.mkdir()
    listing.write_text(json.dumps({"format_version": 1, "files": files}))
    assert load_backbone("someone/tiny", 16, torch.device("cpu")).commit == COMMIT


def publish(snapshot, **arguments):
    """A later commit on the main branch, with the same weights."""
    later = shutil.copytree(snapshot, snapshot.with_name("1" * 40))
    (snapshot.parents[1] / "refs" / "main").write_text(later.name)
    config = json.loads((later / "config.json").read_text())
    config["model_args"] |= arguments
    (later / "config.json").write_text(json.dumps(config | {"label_names": ["harmless"]}))


def test_a_model_and_its_task_keep_their_commit_when_the_hub_moves_on(snapshot, tmp_path):
    model = Model(tmp_path / "model", backbone="someone/tiny", image_size=16)
    model.learn(IMAGES, ["dark", "light"], task="shades")
    model.pack(tmp_path / "shades", task="shades")
    publish(snapshot, num_heads=4)
    Model(tmp_path / "other").add(tmp_path / "shades")
    for name in ("model", "other"):
        assert Model(tmp_path / name).predict(IMAGES) == model.predict(IMAGES)

    newer = Model(tmp_path / "newer", backbone="someone/tiny", image_size=16)
    newer.learn(IMAGES, ["dark", "light"])
    with pytest.raises(BackboneError, match="another configuration"):
        newer.add(tmp_path / "shades")
    shutil.rmtree(snapshot)
    with pytest.raises(BackboneError, match=f"settings of someone/tiny.*{COMMIT}"):
        Model(tmp_path / "model").predict(IMAGES)


@pytest.mark.parametrize("name", PINNED)
def test_a_network_that_budwood_chooses_is_never_taken_from_a_later_commit(snapshot, name):
    publish(snapshot, num_heads=4)
    repository = snapshot.parents[1]
    repository = repository.rename(repository.with_name(f"models--{name.replace('/', '--')}"))
    with pytest.raises(BackboneError, match=f"hf download {name} --revision {PINNED[name]}"):
        read_checkpoint(name)
    (repository / "snapshots" / COMMIT).rename(repository / "snapshots" / PINNED[name])
    assert read_checkpoint(name).commit == PINNED[name]


def test_the_companion_goes_with_the_default_weights_under_any_name(tmp_path, monkeypatch):
    cpu, files = torch.device("cpu"), Files(DEFAULT_BACKBONE, PINNED[DEFAULT_BACKBONE])
    (copy := tmp_path / "copy").mkdir()
    for name in ("config.json", "preprocessor_config.json", "model.safetensors"):
        (copy / name).symlink_to(files.require(name))
    assert has_companion(load_backbone(str(copy), 28, cpu))
    monkeypatch.chdir(tmp_path)
    save_tiny_backbone("vit", tmp_path / DEFAULT_BACKBONE)
    assert not has_companion(load_backbone(DEFAULT_BACKBONE, 28, cpu))


def test_another_commit_serves_if_it_holds_the_same_network(snapshot, tmp_path):
    model = Model(tmp_path / "model", backbone="someone/tiny", image_size=16)
    model.learn(IMAGES, ["dark", "light"])
    publish(snapshot)
    shutil.rmtree(snapshot)
    assert Model(tmp_path / "model").predict(IMAGES) == model.predict(IMAGES)
