"""What `audit` could not judge, and copies that were altered on their way into another split."""

import numpy as np
import pytest
import skimage.data
from pictures import digits
from PIL import Image

ALTERATIONS = {
    "mirrored": np.fliplr,
    "turned": np.rot90,
    "half-turned": lambda image: np.rot90(image, 2),
    "cropped": lambda image: image[6:, 3:-3],
    "uncropped": None,
}


def test_turned_and_cropped_copies_are_leaks_and_other_pictures_are_not(new_model, tmp_path):
    photograph = skimage.data.astronaut()
    tiles = list(photograph.reshape(8, 64, 8, 64, 3).swapaxes(1, 2)[:4, :7].reshape(-1, 64, 64, 3))
    files = {f"train/{'ab'[n % 2]}/{n}": tile for n, tile in enumerate(tiles[:20])}
    files |= {f"test/a/other-{n}": tile for n, tile in enumerate(tiles[20:])}
    for n, (name, alter) in enumerate(ALTERATIONS.items()):
        original = f"train/a/{2 * n}"
        files[f"test/a/{name}"] = alter(files[original]) if alter else files[original]
        files[original] = files[original] if alter else files[original][3:-3, 6:]
    for name, image in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / f"{name}.png")
    model = new_model()
    model.learn(tmp_path, adapter="head")
    # The tiny network's features see near-duplicates everywhere, so those are left out.
    leaks = {(s.path, s.twin) for s in model.audit(tmp_path) if "turned or cropped" in s.reason}
    assert leaks == {
        (str(tmp_path / f"test/a/{name}.png"), str(tmp_path / f"train/a/{2 * n}.png"))
        for n, name in enumerate(ALTERATIONS)
    }


@pytest.mark.parametrize(("classes", "each", "judged"), [("0", 6, 0), ("012", 1, 0), ("01", 3, 6)])
def test_it_counts_the_labels_that_it_could_judge(new_model, classes, each, judged):
    model, data = new_model(), digits(classes, each)
    model.learn(*data)
    found = model.audit(*data)
    assert (found.judged, found.unjudged) == (judged, len(data[1]) - judged)
