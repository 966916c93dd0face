"""`rename --merge` and `forget --images` leave the model that the right lessons would have."""

import numpy as np
import pytest
from pictures import digits, joined, scores

from budwood import ModelError
from budwood.experts import policy
from budwood.model.learning.spelling import misspelling_notes

PROBES = digits("012", 5, skip=100)[0]


@pytest.fixture(params=["rows", "folded"])
def tolerance(request, monkeypatch):
    """Which images stay as rows, to weigh the views by, depends on their labels."""
    if request.param == "rows":
        return 1e-3
    monkeypatch.setattr(policy, "MOST_ROWS", 40)
    monkeypatch.setattr(policy, "VALIDATED", 30)
    return 0.1


def taught(new_model, images, labels, **options):
    model = new_model()
    model.learn(images, labels, task="digits", adapter="head", **options)
    return model


def test_a_merge(new_model, tolerance):
    images, labels = digits("012", 30)
    model = taught(new_model, images, ["zero"] * 12 + labels[12:])
    with pytest.raises(ModelError, match="give --merge"):
        model.rename("zero", "0")
    with pytest.raises(ModelError, match="no other class 'O'"):
        model.rename("zero", "O", merge=True)
    model.rename("zero", "0", merge=True)
    expected = scores(taught(new_model, images, labels), PROBES)
    np.testing.assert_allclose(scores(model, PROBES), expected, atol=tolerance)
    assert model.learn(images, labels).already_learned == 90


def test_a_withdrawal(new_model, tolerance):
    right, wrong = digits("012", 30), (digits("7", 8)[0], ["1"] * 6 + ["7"] * 2)
    model = taught(new_model, *joined(right, wrong), keep=99)
    withdrawal = model.forget(images=wrong[0] + PROBES[:1])
    assert (withdrawal.images, withdrawal.not_learned, withdrawal.classes_removed) == (8, 1, ["7"])
    expected = scores(taught(new_model, *right), PROBES)
    np.testing.assert_allclose(scores(model, PROBES), expected, atol=tolerance)
    assert model.forget(images=wrong[0]).revision == withdrawal.revision
    model.undo()
    assert model.info().experts[0].kept == 90  # Their pictures have left every revision.


def test_a_new_class_that_looks_like_a_slip_gets_a_warning(new_model):
    model = taught(new_model, digits("0", 3)[0], ["crack"] * 3)
    assert "rename --merge" in " ".join(model.learn(digits("0", 3, 3)[0], ["Crack"] * 3).notes)
    assert len(misspelling_notes(["crack"], ["crak", "cracks", "track", "break"])) == 3
    assert misspelling_notes(["class 1", "A"], ["class 2", "class 12", "B"]) == []
