"""The sizes in "Continual Learning in Vision Transformer" (Takeda and Yanai), and our own."""

import pytest
import safetensors.torch
import torch

from budwood.adapters import ADAPTERS
from budwood.adapters.mask_rkr import MaskRKR
from budwood.backbones import load_backbone

RESNET, VIT = "timm/resnet18.a1_in1k", "google/vit-base-patch16-224"
TASKS, CLASSES = 10, 100
# The paper's ViT heads read the last class token alone, where ours read more.
PAPER_WIDTHS = {RESNET: 512, VIT: 768}


def load(name):
    return load_backbone(name, 32, torch.device("cpu"))


@pytest.fixture(scope="module", params=[RESNET, VIT])
def backbone(request):
    return load(request.param)


def fresh(kind, backbone, rank=None, base=None):
    return kind(backbone, rank=rank, generator=torch.Generator(), base=base)


def params_column(kind, backbone, rank=None):
    """Millions of parameters after ten tasks of ten classes."""
    first = fresh(kind, backbone, rank)
    base = first.new_base()
    other = fresh(kind, backbone, base=base) if base else first
    frozen = 0 if kind.name == "full" else size_of(backbone)
    heads = (PAPER_WIDTHS[backbone.name] + 1) * CLASSES
    return round(
        (frozen + heads + first.parameter_count + (TASKS - 1) * other.parameter_count) / 1e6, 2
    )


def size_of(backbone):
    norms = backbone.batch_norms("all").values()
    uncounted = {parameter for norm in norms for parameter in norm.parameters()}
    return sum(p.numel() for p in backbone.parameters() if p not in uncounted)


def test_sizes_of_one_task(backbone):
    layers, weights, per_rank, outputs, mask_bytes = {
        RESNET: (20, 11_166_912, 23_509, 4_800, 6_478),
        VIT: (72, 84_934_656, 165_888, 82_944, 51_840),
    }[backbone.name]
    assert len(backbone.layers("all")) == layers
    assert fresh(ADAPTERS["piggyback"], backbone).parameter_count == weights / 32
    for rank in (1, 2, 7):
        assert fresh(ADAPTERS["rkr"], backbone, rank).parameter_count == per_rank * rank + outputs
    masks = fresh(MaskRKR, backbone, base=fresh(MaskRKR, backbone).new_base())
    assert masks.pack()["bits"].nbytes == mask_bytes


@pytest.mark.parametrize(
    ("name", "ranks", "published"),
    [
        ("full", (None, None), (111.72, 856.59)),
        ("head", (None, None), (11.22, 85.73)),
        ("rkr", (2, 2), (11.74, 89.88)),
        ("piggyback", (None, None), (14.71, 112.27)),
        ("mask-rkr", (2, 2), (11.28, 86.26)),
        ("mask-rkr", (17, 19), (11.74, 89.87)),
    ],
)
def test_table_2(backbone, name, ranks, published):
    column = [RESNET, VIT].index(backbone.name)
    assert params_column(ADAPTERS[name], backbone, ranks[column]) == published[column]


def test_table_5_on_resnet():
    backbone = load(RESNET)
    published = {"": 11.74, "lm": 11.55, "rm": 11.51, "lm rm": 11.33, "f": 11.69}
    for masked, millions in (published | {"lm f": 11.51, "rm f": 11.47}).items():
        flags = {f"masks_{factor}": factor in masked.split() for factor in ("lm", "rm", "f")}
        assert params_column(type("Ablation", (MaskRKR,), flags), backbone) == millions, masked


def test_the_default_adapter_makes_a_file_under_25_kb():
    backbone = load("facebook/dinov2-small")
    adapter = fresh(ADAPTERS["sign-rkr"], backbone)
    assert (adapter.rank, len(adapter.changes)) == (3, 9 * 6)
    assert len(safetensors.torch.save(adapter.pack())) < 25_000
