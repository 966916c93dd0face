"""Format 1, written from formulas as docs/format.md describes it, with no help from budwood.

This recipe is frozen. If budwood stops reading it as before, so it does its users' models.
"""

import hashlib
import json
import math

import torch
from forgery import put, seal
from safetensors.torch import save_file

SIZE, WIDTH, SUMMARY = 16, 32, 16
CLASSES = {"red": 3, "blue": 2}
# The floats, the bytes of bits, and the rank.
ADAPTERS = {
    "head": (0, 0, 0),
    "full": (3464, 0, 0),
    "rkr": (960, 0, 2),
    "piggyback": (0, 192, 0),
    "mask-rkr": (0, 120, 2),
    "sign-rkr": (36, 108, 3),
}


def noise(salt, *shape):
    """Whole numbers from 0 to 250."""
    index = torch.arange(math.prod(shape))
    return ((index * index * 7 + index * 13 + (salt + 1) ** 3 * (index + 29)) % 251).reshape(shape)


def wave(salt, *shape):
    """Values within ±1 that every float type holds exactly, so that hashes agree on any CPU."""
    return (noise(salt, *shape) - 125) / 128


def image(number, size=SIZE):
    return (noise(number, size, size, 3) // (1 + number % 3 * 2) + number % 2 * 5).byte().numpy()


def write_backbone(folder):
    """A ViT of four blocks in timm's format. Returns the manifest's record of it."""
    layers = {"patch_embed.proj": (8, 3, 8, 8), "norm": (8,)}
    for block in range(4):
        parts = {"norm1": (8,), "attn.qkv": (24, 8), "attn.proj": (8, 8)}
        parts |= {"norm2": (8,), "mlp.fc1": (8, 8), "mlp.fc2": (8, 8)}
        layers |= {f"blocks.{block}.{name}": shape for name, shape in parts.items()}
    weights = {"cls_token": wave(0, 1, 1, 8), "pos_embed": wave(1, 1, 5, 8)} | _weights(layers, 4)
    arguments = {"img_size": SIZE, "patch_size": 8, "embed_dim": 8, "depth": 4, "num_heads": 2}
    config = {
        "architecture": "vit_base_patch16_224",
        "model_args": arguments | {"mlp_ratio": 1},
        "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.25] * 3},
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors")
    digest = hashlib.sha256(b'["timm", 0.5, 0.5, 0.5, 0.25, 0.25, 0.25]')
    for name in sorted(weights):
        digest.update(weights[name].numpy().tobytes())
    return {"name": str(folder), "fingerprint": digest.hexdigest()}


def write_experts(folder, backbone):
    """One task for each adapter, under its name. Images 0 to 2 are red, and 3 and 4 blue."""
    experts = []
    for salt, adapter in enumerate(ADAPTERS):
        groups = {
            group: {role: put(folder, tensors) for role, tensors in files.items()}
            for group, files in _expert(adapter, salt).items()
        }
        experts.append(_task(adapter) | groups | {"ledger": list(groups["ledger"].values())})
    shared = {"base": put(folder, _base())}
    _manifest(folder, "experts", backbone, SIZE, experts, shared, {})


def write_patches(folder):
    filters = put(folder, {"filters": wave(0, 256, 3, 5, 5) / 8, "bias": wave(1, 256)})
    inference = _inference(0, width=4608, summary=512)
    files = {role: put(folder, tensors) for role, tensors in inference.items()}
    expert = _task("head") | {"inference": files, "learning": {}, "ledger": []}
    backbone = {"name": "patches", "fingerprint": filters["sha256"]}
    _manifest(folder, "experts", backbone, SIZE, [expert], {"patches": filters}, {})


def write_task_file(path, backbone):
    """The mask-rkr task of `write_experts`, with its sums."""
    groups = _expert("mask-rkr", 4) | {"shared": {"base": _base()}}
    tensors = {
        f"{group}/{role}/{name}": tensor
        for group, files in groups.items()
        for role, members in files.items()
        for name, tensor in members.items()
    }
    fields = {"format": 1, "backbone": backbone, "image_size": SIZE} | _task("mask-rkr")
    digest = hashlib.sha256(json.dumps(fields).encode())
    for name, tensor in sorted(tensors.items()):
        kind = str(tensor.dtype).removeprefix("torch.")
        digest.update(json.dumps([name, kind, list(tensor.shape)]).encode())
        digest.update(tensor.numpy().tobytes())
    header = json.dumps(fields | {"checksum": digest.hexdigest()})
    save_file(tensors, path, {"budwood.task": header})


def write_dssae(folder, method):
    """One expert for grey images of 8 px, part way through its stream."""
    weights = _weights(_dssae_layers(method), 16)
    if method == "dssae":
        weights["classifier.network.positions"] = wave(0, 16, 64)
    checkpoint = {
        "generator": torch.Generator().manual_seed(0).get_state(),
        "finished": torch.tensor(True),
        "waiting.pixels": torch.zeros(0, 1, 8, 8, dtype=torch.uint8),
        "waiting.classes": torch.zeros(0, dtype=torch.int64),
        "buffer.pixels": noise(0, 5, 1, 8, 8).byte(),
        "buffer.targets": torch.tensor([0, 0, 0, 1, 1]),
        "buffer.held_out": torch.tensor([False, True, False, False, False]),
        "buffer.frozen_errors": torch.zeros(5, 0),
    }
    for name, weight in weights.items():
        moments = {"step": torch.tensor(3.0), "exp_avg": weight / 8, "exp_avg_sq": weight**2}
        checkpoint |= {f"adam.{name}.{moment}": value for moment, value in moments.items()}
    network = put(folder, weights | {"held_out_errors": torch.tensor([2.0, 3.0, 4.0])})
    expert = _task("vit" if method == "dssae" else "cnn") | {"name": "expert-1"}
    expert |= {"inference": {"network": network}, "learning": {}, "ledger": []}
    state = {"channels": 1, "buffer_size": 20, "steps_per_batch": 3}
    state |= {"threshold": 0.0, "calibrated": True, "classes": list(CLASSES), "images_seen": 5}
    bookmark = {"rows": 5, "sha256": "0" * 64, "rewind": None}
    shared = {"checkpoint": put(folder, checkpoint)}
    _manifest(folder, method, None, 8, [expert], shared, state, bookmark)


def scatter(width):
    rows = wave(0, 3, width)
    return rows.T @ rows + torch.eye(width)


def _manifest(folder, method, backbone, size, experts, shared, state, bookmark=None):
    fields = {"format": 1, "revision": 1, "summary": "frozen", "method": method}
    contents = {"experts": experts, "shared": shared, "state": state}
    fields |= {"backbone": backbone, "image_size": size, "contents": contents}
    seal(folder, fields | {"bookmark": bookmark})


def _task(adapter):
    tunable = adapter == "sign-rkr"
    return {"name": adapter, "adapter": adapter, "tunable": tunable, "classes": CLASSES}


def _expert(adapter, salt):
    hashes = [hashlib.sha256(image(number).tobytes()).digest()[:16] for number in range(5)]
    digests = torch.tensor([list(each) for each in hashes], dtype=torch.uint8)
    inference = _inference(salt, WIDTH, SUMMARY)
    learning = {
        "features": _sums([2.0, 1.0], WIDTH),
        "summaries": _sums([3.0], SUMMARY),
        "held": {
            "digests": digests[[0, 3]],
            "targets": torch.tensor([0, 1]),
            "features": wave(1, 2, WIDTH),
            "summaries": wave(2, 2, SUMMARY),
        },
    }
    if adapter != "head":
        inference["adapter"] = _packed(*ADAPTERS[adapter])
    if adapter == "sign-rkr":
        learning["sketches"] = {str(place): wave(place, 5, 8).bfloat16() for place in range(2)}
    page = {"digests": digests, "targets": torch.tensor([0, 0, 0, 1, 1], dtype=torch.int32)}
    return {"inference": inference, "learning": learning, "ledger": {"0": page}}


def _inference(salt, width, summary):
    return {
        "head": {
            "weights": wave(salt, width, 2).half(),
            "bias": wave(salt, 2) / 8,
            "factors": torch.tensor([0.125, 2.0]),
        },
        "descriptor": {
            "mean": wave(salt, summary) * 2,
            "scale": wave(salt + 1, summary) + 2,
            "axes": torch.eye(summary)[salt : salt + 2].half(),
            "variances": torch.tensor([2.0, 4.0]),
            "images": torch.tensor(5),
        },
        "unknown": {
            "directions": wave(salt + 2, 2, width).half(),
            "usual": torch.tensor([-0.25, 0.5, 0.0, 0.5]),
            "spread": torch.tensor([0.5, 1.0, 2.0, 1.5]),
        },
    }


def _sums(counts, width):
    rows, columns = torch.triu_indices(width, width)
    return {
        "counts": torch.tensor(counts),
        "totals": wave(3, len(counts), width),
        "scatter": scatter(width)[rows, columns],
        "rows": torch.tensor(3),
    }


def _base():
    return _packed(960, 0, 2)


def _packed(floats, bits, rank):
    tensors = {"floats": wave(5, floats) / 2, "bits": noise(6, bits).byte()}
    tensors["rank"] = torch.tensor([rank] if rank else [], dtype=torch.int32)
    return {name: tensor for name, tensor in tensors.items() if len(tensor)}


def _weights(layers, divisor):
    weights = {}
    for salt, (name, shape) in enumerate(layers.items()):
        is_norm = len(shape) == 1
        weights[f"{name}.weight"] = wave(salt, *shape) / divisor + is_norm
        weights[f"{name}.bias"] = wave(salt + 1, shape[0]) / divisor
    return weights


def _dssae_layers(method):
    if method == "dssae":
        network = {"embed": (64, 1, 2, 2), "attention.qkv.0": (64,), "attention.qkv.1": (192, 64)}
        network |= {"attention.merge": (64, 64), "mlp.0": (64,), "mlp.2": (200, 1024)}
    else:
        network = {"0": (16, 1, 5, 5), "2": (32, 16, 5, 5), "5": (64, 128)}
    coders = {"encoder.0": (200, 64), "encoder.2": (200, 200), "encoder.4": (16, 200)}
    coders |= {"decoder.0": (200, 8), "decoder.2": (200, 200), "decoder.4": (64, 200)}
    return {
        **{f"classifier.network.{name}": shape for name, shape in network.items()},
        "classifier.head": (2, 200 if method == "dssae" else 64),
        **{f"autoencoder.{name}": shape for name, shape in coders.items()},
    }
