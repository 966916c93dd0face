"""Stored models written or altered without budwood, with every checksum right."""

import hashlib
import json

from safetensors.torch import load_file, save


def put(folder, tensors):
    """Store tensors, or a file's bytes, and return the manifest's entry for them."""
    content = tensors if isinstance(tensors, bytes) else save(tensors)
    sha256 = hashlib.sha256(content).hexdigest()
    (folder / "tensors").mkdir(parents=True, exist_ok=True)
    (folder / "tensors" / f"{sha256}.safetensors").write_bytes(content)
    return {"sha256": sha256, "size": len(content)}


def path_of(folder, entry):
    return folder / "tensors" / f"{entry['sha256']}.safetensors"


def tensors_of(folder, entry):
    return load_file(path_of(folder, entry))


def fields_of(folder):
    fields = json.loads((folder / "manifest.json").read_text())
    del fields["checksum"]
    return fields


def seal(folder, fields):
    checksum = hashlib.sha256(json.dumps(fields).encode()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(fields | {"checksum": checksum}))
