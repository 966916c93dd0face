"""Our features are those of the library that a checkpoint comes from."""

import pytest
import timm
import torch
from safetensors.torch import load_file
from tiny_backbones import FAMILIES, randomise, save_timm_backbone, save_tiny_backbone

from budwood.backbones import load_backbone
from budwood.backbones.checkpoint import read_checkpoint, read_files
from budwood.backbones.companion import Companion
from budwood.config import COMPANION

CPU = torch.device("cpu")
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
HALVES = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
SMALL_RESNET = {"depths": [1, 2, 1, 1], "hidden_sizes": [64, 32, 32, 32]}


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def normalised(pixels, mean, std):
    return (pixels / 255 - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)


def read_out(blocks, prefix):
    """Up to three last class tokens, none of them a shared block's, and the mean last patch."""
    class_tokens = [tokens[:, 0] for tokens in blocks[1:][-3:]]
    return torch.cat([*class_tokens, blocks[-1][:, prefix:].mean(dim=1)], dim=1)


@torch.no_grad()
def assert_matches_transformers(name, reference, pixels):
    is_vit = reference.config.model_type == "vit"
    inputs = normalised(pixels, *(HALVES if is_vit else IMAGENET))
    if is_vit or reference.config.model_type == "dinov2":
        resizing = {"interpolate_pos_encoding": True} if is_vit else {}
        blocks = reference(inputs, output_hidden_states=True, **resizing).hidden_states[1:]
        expected = read_out([reference.layernorm(tokens) for tokens in blocks], prefix=1)
    else:
        expected = reference(inputs).pooler_output.flatten(1)
    features = load_backbone(str(name), pixels.shape[-1], CPU)(pixels)
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("facebook/dinov2-small", 84),
        ("google/vit-base-patch16-224", 64),
        ("microsoft/swin-tiny-patch4-window7-224", 224),
        ("microsoft/resnet-50", 72),
    ],
)
def test_published_checkpoint_matches_transformers(name, size, photos, transformers):
    reference = transformers.AutoModel.from_pretrained(name)
    assert_matches_transformers(name, reference, photos(size))


@pytest.mark.parametrize(
    ("kind", "settings", "size", "original_names"),
    [
        (kind, settings, size, original_names)
        for kind, settings, size in [
            ("dinov2", SMALL | {"image_size": 64}, 40),
            ("vit", SMALL | {"image_size": 32, "intermediate_size": 50}, 32),
            # 11 and then 6 tokens across: both stages pad their windows, and the merge pads too.
            (
                "swin",
                {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4},
                44,
            ),
            ("resnet", SMALL_RESNET | {"layer_type": "basic"}, 32),
        ]
        for original_names in (True, False)
    ]
    + [("dinov2", SMALL | {"image_size": 32, "use_swiglu_ffn": True}, 32, True)],
)
def test_folder_from_save_pretrained_matches_transformers(
    kind, settings, size, original_names, photos, transformers, tmp_path
):
    config = transformers.AutoConfig.for_model(kind, **settings)
    reference = transformers.AutoModel.from_config(config).eval()
    randomise(reference)
    reference.save_pretrained(tmp_path, save_original_format=original_names)
    assert_matches_transformers(tmp_path, reference, photos(size))


@torch.no_grad()
def assert_matches_timm(name, reference, pixels):
    settings = reference.pretrained_cfg
    inputs = normalised(pixels, settings["mean"], settings["std"])
    blocks = []
    for block in getattr(reference, "blocks", []):
        block.register_forward_hook(lambda _, __, tokens: blocks.append(reference.norm(tokens)))
    expected = reference.eval()(inputs)
    if blocks:
        expected = read_out(blocks, reference.num_prefix_tokens)
    features = load_backbone(str(name), pixels.shape[-1], CPU)(pixels)
    torch.testing.assert_close(features, expected, atol=1e-4, rtol=1e-4)


def test_published_checkpoint_matches_timm(photos):
    name = "timm/resnet18.a1_in1k"
    reference = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0)
    assert_matches_timm(name, reference, photos(64))


def timm_network(folder):
    network = timm.create_model(f"local-dir:{folder}", num_classes=0)
    network.load_state_dict(load_file(folder / "model.safetensors"))
    return network


@pytest.mark.parametrize("family", FAMILIES)
def test_folder_matches_timm(family, photos, tmp_path):
    save_tiny_backbone(family, tmp_path)
    assert_matches_timm(tmp_path, timm_network(tmp_path), photos(32))


@pytest.mark.parametrize(
    "architecture",
    [
        "vit_small_patch14_reg4_dinov2",
        "vit_base_patch16_clip_quickgelu_224",
        "vit_tiny_patch16_224",
    ],
)
def test_resized_vit_matches_timm(architecture, photos, tmp_path):
    arguments = {"img_size": 64, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
    reference = timm_network(save_timm_backbone(architecture, arguments, tmp_path))
    reference.set_input_size((24, 24))
    assert_matches_timm(tmp_path, reference, photos(24))


@torch.no_grad()
def test_companion_matches_timm(photos):
    reference = timm.create_model(f"hf-hub:{COMPANION}", pretrained=True).eval()
    x, maps = reference.bn1(reference.conv_stem(normalised(photos(130), *IMAGENET))), []
    for stage in reference.blocks:
        maps.append(x := stage(x))
    companion = read_files(COMPANION, None, Companion)
    torch.testing.assert_close(companion(photos(130)), maps[-5:], atol=2e-3, rtol=1e-4)
    # Stored experts name their companion by this.
    assert companion.fingerprint == read_checkpoint(COMPANION).fingerprint
