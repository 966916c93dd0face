"""A backbone by its id, with no network."""

import json

import huggingface_hub
import pytest
import torch
from tiny_backbones import save_tiny_backbone

from budwood import BackboneError, Model
from budwood.backbones import load_backbone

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
    def refused(*_):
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
