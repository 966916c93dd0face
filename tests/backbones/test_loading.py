"""Finding a backbone, and saying clearly why one cannot be used."""

import json
import shutil

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_backbones import save_timm_backbone, save_tiny_backbone

from budwood.backbones import load_backbone
from budwood.errors import BackboneError

CPU = torch.device("cpu")


@pytest.fixture
def folder(tmp_path):
    return save_tiny_backbone("vit", tmp_path / "tiny")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty Hugging Face cache, and no network."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "cache"


def load(name):
    return load_backbone(str(name), 32, CPU)


def test_a_folder_is_named_by_its_absolute_path(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    assert load("tiny").name == str(folder.resolve())


def test_loading_draws_no_random_numbers(folder):
    state = torch.get_rng_state()
    load(folder)
    assert torch.equal(torch.get_rng_state(), state)


def test_the_fingerprint_follows_the_weights_and_not_the_file(folder, tmp_path):
    original = load(folder).fingerprint
    copy = shutil.copytree(folder, tmp_path / "copy")
    tensors = load_file(folder / "model.safetensors")
    save_file(tensors, copy / "model.safetensors", metadata={"note": "saved again"})
    assert load(copy).fingerprint == original
    tensors["blocks.2.mlp.fc1.weight"][17, 5] += 1e-3
    save_file(tensors, copy / "model.safetensors")
    assert load(copy).fingerprint != original


def test_half_precision_weights_are_computed_in_float32(folder, photos):
    expected = load(folder)(photos(32))
    tensors = {key: t.half() for key, t in load_file(folder / "model.safetensors").items()}
    save_file(tensors, folder / "model.safetensors")
    torch.testing.assert_close(load(folder)(photos(32)), expected, atol=0.02, rtol=0)


def test_a_cached_backbone_asks_the_hub_nothing(folder, cache, monkeypatch):
    repository, commit = cache / "models--someone--tiny", "0" * 40
    shutil.copytree(folder, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *_, **__: pytest.fail("asked the Hub")
    )
    backbone = load("someone/tiny")
    assert (backbone.name, backbone.fingerprint) == ("someone/tiny", load(folder).fingerprint)


def test_without_cache_or_network_the_error_says_what_to_download(cache):
    with pytest.raises(BackboneError, match="hf download someone/tiny"):
        load("someone/tiny")


@pytest.mark.parametrize("name", ["", "./absent", "/no/such/folder", "two words"])
def test_a_name_that_is_nothing_is_refused(name, cache):
    with pytest.raises(BackboneError, match="neither a folder nor"):
        load(name)


@pytest.mark.parametrize("size", [0, 8, 5000])
def test_a_senseless_size_is_refused_with_the_range(folder, size):
    with pytest.raises(BackboneError, match="from 16 to 1024"):
        load_backbone(str(folder), size, CPU)


def test_pickled_weights_are_refused(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(BackboneError, match=r"no model\.safetensors"):
        load(folder)


@pytest.mark.parametrize("filename", ["config.json", "model.safetensors"])
def test_a_truncated_file_is_named(folder, filename):
    (folder / filename).write_bytes((folder / filename).read_bytes()[:100])
    with pytest.raises(BackboneError, match=filename):
        load(folder)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "bert"}, "'bert' network"),
        ({"architecture": "mobilenetv3_small_050"}, "not of the shape"),
        ({"model_type": "siglip"}, "use timm's copy"),
        ({"architecture": "no_such_network"}, "'no_such_network' network"),
        ({"architecture": "vit_tiny_patch16_224"}, "not of the shape"),
        ({"architecture": "resnet18", "model_args": {"in_chans": 1}}, "three channels"),
        ({"model_type": "vit"}, "lacks 'hidden_size'"),
        ({"model_type": "vit", "hidden_act": "relu"}, "hidden_act is 'relu'"),
    ],
)
def test_a_configuration_that_does_not_fit_is_explained(folder, config, cause):
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(BackboneError, match=cause):
        load(folder)


def test_a_network_with_no_run_of_blocks_is_refused(tmp_path):
    with pytest.raises(BackboneError, match="no single run of blocks"):
        load(save_timm_backbone("regnetx_002", {}, tmp_path))


def test_a_sharded_checkpoint_is_called_one(folder):
    (folder / "model.safetensors").rename(folder / "model-00001-of-00001.safetensors")
    (folder / "model.safetensors.index.json").write_text("{}")
    with pytest.raises(BackboneError, match="is sharded"):
        load(folder)
