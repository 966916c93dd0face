"""Choosing a device. The cards are mocks."""

import pytest
import torch

from budwood import Model
from budwood.backbones import choose_device
from budwood.cli import main
from budwood.errors import BudwoodError

CPU = torch.device("cpu")


def test_devices_are_chosen_by_name():
    assert choose_device("cpu") == CPU
    assert torch.ones(1, device=choose_device(None)).item() == 1
    for absent in ("cuda:99", "toaster"):
        with pytest.raises(BudwoodError, match=f"{absent}.*cpu"):
            choose_device(absent)


def test_a_card_that_cannot_compute_gives_way_to_the_cpu(monkeypatch, caplog):
    def too_old(*_, device):
        raise torch.AcceleratorError("CUDA error: no kernel image is available\nSearch for...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", too_old)
    assert choose_device(None) == CPU
    assert "(CUDA error: no kernel image is available), so the CPU is used" in caplog.text
    with pytest.raises(BudwoodError, match=r"no kernel image.*--device cpu"):
        choose_device("cuda")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB."),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)"),
    ],
)
def test_a_full_card_names_the_cpu(error, monkeypatch, capsys, tmp_path):
    def full(*_, **__):
        raise error

    monkeypatch.setattr(Model, "learn", full)
    with pytest.raises(SystemExit, match=r"^1$"):
        main(["learn", str(tmp_path / "model"), str(tmp_path)])
    assert "--device cpu" in capsys.readouterr().err
