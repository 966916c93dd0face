"""A program written against a release keeps working. Additions are free, and removals fail."""

from pathlib import Path

from surface import surface


def test_all_that_a_release_offered_is_still_there():
    lists = list((Path(__file__).parent / "released").glob("*.txt"))
    promised = {line for path in lists for line in path.read_text(encoding="utf-8").splitlines()}
    assert promised
    assert sorted(promised - surface()) == []
