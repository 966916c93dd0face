from collections import Counter

import pytest
import torch
from pictures import digits
from tiny_backbones import save_tiny_backbone

from budwood import Model
from budwood.data import Sample, Source
from budwood.experts import policy
from budwood.experts.lessons import extraction
from budwood.experts.lessons.extraction import Embedded, added_up
from budwood.experts.memory.marks import MARK_WIDTH, Marks
from budwood.experts.memory.rows import Rows
from budwood.experts.memory.statistics import Statistics


@pytest.fixture
def rows(monkeypatch):
    monkeypatch.setattr(policy, "MOST_ROWS", 50)
    monkeypatch.setattr(policy, "VALIDATED", 10)
    generator = torch.Generator().manual_seed(0)
    features = {view: torch.randn(230, 8, generator=generator) for view in ("final", "routing")}
    labels = {bytes([row * 37 % 256]) * 16: "abc"[row % 3] for row in range(230)}
    return Rows.of(labels, features, {view: 0 * each for view, each in features.items()})


def test_batches_have_no_say_in_which_rows_are_folded(rows, monkeypatch):
    monkeypatch.setattr(extraction, "PAGES_IN_A_RUN", 8)
    marks = torch.arange(230).half()[:, None].expand(-1, MARK_WIDTH)

    def in_batches_of(size):
        batches = torch.arange(230).split(size)
        return added_up(Embedded(rows[batch.tolist()], marks[batch]) for batch in batches)

    small, large = in_batches_of(7), in_batches_of(64)
    assert small.statistics.folded and small.statistics.counts == Counter(rows.labels)
    assert small.statistics.rows.digests == large.statistics.rows.digests
    torch.testing.assert_close(small.statistics.sums("final").scatter, rows.sums("final").scatter)
    assert small.marks.digests == rows.digests and torch.equal(small.marks.marks, marks)


def test_a_fold_takes_a_bounded_number_of_rows(rows, monkeypatch):
    folded, groups = [], Statistics.groups
    monkeypatch.setattr(Statistics, "groups", lambda s: folded.append(len(s.rows)) or groups(s))
    both = Statistics.of(rows[range(50)]) + Statistics.of(rows[range(50, 100)])
    assert max(folded) == 60 and both.is_consistent() and both.counts == Counter(rows.labels[:100])
    torch.testing.assert_close(both.sums("final").scatter, rows[range(100)].sums("final").scatter)


def test_marks_follow_the_taught_images_and_only_missing_ones_are_read():
    a, b, c, d, e = (bytes([n]) + bytes(15) for n in (200, 0, 7, 9, 1))
    old = Marks([a, e, c, d], torch.tensor([[1.0], [5.0]]).half().expand(-1, MARK_WIDTH))
    new = Marks([b], torch.full((1, MARK_WIDTH), 2).half())

    def read(wanted):
        assert wanted == {c}
        yield c, torch.full((3, 8, 8), 128, dtype=torch.uint8)

    digests, marks = Marks.following([old, new], {a, b, c, d}, read, {a, b, c})
    assert (digests, marks[:, 0].tolist()) == ([b, c, a, d], [2, 0, 1])


def test_a_lesson_reads_an_image_for_its_range_its_hash_and_its_features(tmp_path):
    fetched = Counter()
    samples = [
        Sample(str(n), label, lambda n=n, image=image: fetched.update([n]) or image)
        for n, (image, label) in enumerate(zip(*digits("01", 4), strict=True))
    ]
    model = Model(tmp_path / "m", backbone=save_tiny_backbone("vit", tmp_path / "b"), image_size=32)
    model.learn(Source.of(*samples))
    assert list(fetched.values()) == [3] * 8
    assert model.evaluate(*digits("01", 5)).taught == 8
