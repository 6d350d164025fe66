import collections
import hashlib
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from cdnet.main import main
from tests.helpers import encoded, leaf, prepared


def audit(data, out):
    assert main(["audit", str(data), f"--out={out}"]) == 0
    return json.loads((out / "audit.json").read_text())


def plant(files):
    """Beside each file a near copy, by each change and each pair of changes in turn."""
    for number, file in enumerate(files):
        image, changes = Image.open(file).convert("RGB"), number % 7 + 1
        if changes & 1:
            image = (ImageOps.mirror if number % 2 else ImageOps.flip)(image)
        if changes & 2:
            image = image.resize([int(side * (0.5, 0.8, 1.7)[number % 3]) for side in image.size])
        copy = file.with_name(f"planted {number}.jpg")
        image.save(copy, quality=40 if changes & 4 else 90)
        yield file, copy


def found_share(pairs, record, folder):
    group = {
        folder / name: index for index, names in enumerate(record["duplicates"]) for name in names
    }
    return np.mean([group.get(file, -1) == group.get(copy) for file, copy in pairs])


def test_every_kind_of_finding(tmp_path):
    data = tmp_path / "data"
    files = {f"train/a/{n}.png": encoded(leaf(n)) for n in range(24)}
    files |= {
        "train/b/0.png": encoded(leaf(50)),
        "train/b/bad.jpg": b"?",
        "loose.png": files["train/a/3.png"],
    }
    files |= {"test/b/same.png": files["train/a/0.png"], "test/c/0.png": encoded(leaf(51))}
    files |= {"train/a/mirror.jpg": encoded(ImageOps.mirror(leaf(1)).resize((80, 70)), "JPEG")}
    files |= {f"train/a/blank {n}.png": encoded(Image.new("L", (40, 40), n)) for n in (1, 2)}
    for name, content in files.items():
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_bytes(content)
    record, leak = audit(data, tmp_path / "out"), ["test/b/same.png", "train/a/0.png"]
    assert record["duplicates"] == [leak, ["train/a/1.png", "train/a/mirror.jpg"]]
    assert record["identical"] == record["across_splits"] == record["label_conflicts"] == [leak]
    assert (list(record["unreadable"]), record["unlabelled"]) == (
        ["train/b/bad.jpg"],
        ["loose.png"],
    )
    assert record["missing_classes"] == {"train": ["c"], "test": ["a"]}
    assert record["imbalance"] == 27


def test_a_background_that_gives_the_class_away(leaves, tmp_path):
    assert audit(leaves, tmp_path / "fair")["border"]["accuracy_interval"][0] < 0.25
    data = shutil.copytree(leaves, tmp_path / "data")
    for shade, folder in enumerate(data.iterdir()):
        for file in folder.iterdir():
            ImageOps.expand(Image.open(file), 2, (60 * shade,) * 3).save(file)
    assert audit(data, tmp_path / "leaky")["border"]["accuracy"] == 1


def test_near_copies_stay_on_one_side_of_a_carved_split(tmp_path):
    for number in range(40):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        leaf(number, 160).save(tmp_path / "ab"[number % 2] / f"{number}.png")
    pairs = list(plant(sorted(tmp_path.glob("*/*"))))
    data = prepared({"data.path": str(tmp_path), "data.image_size": 64})
    side = {tmp_path / photo.name: photo.split for photo in data.photos}
    assert all(side[file] == side[copy] for file, copy in pairs)
    assert len(data.findings.duplicates) == 40


@pytest.mark.slow
def test_plantdocs_known_leaks_and_planted_copies(real_data, tmp_path):
    data = shutil.copytree(real_data / "plantdoc", tmp_path / "data")
    files, by_bytes = sorted(data.glob("*/*/*")), collections.defaultdict(list)
    for file in files:
        by_bytes[hashlib.md5(file.read_bytes()).digest()].append(str(file.relative_to(data)))
    leaks = [
        names for names in by_bytes.values() if len({name.split("/")[0] for name in names}) > 1
    ]
    conflicts = [names for names in leaks if len({name.split("/")[1] for name in names}) > 1]
    assert (len(leaks), len(conflicts)) == (12, 9)
    pairs = list(plant(files[::9]))
    record = audit(data, tmp_path / "out")
    for known, key in ((leaks, "across_splits"), (conflicts, "label_conflicts")):
        assert all(any(set(names) <= set(group) for group in record[key]) for names in known)
    assert found_share(pairs, record, data) >= 0.95


@pytest.mark.slow
def test_plantvillages_leaves_are_told_apart(real_data, tmp_path):
    data = shutil.copytree(real_data / "plantvillage", tmp_path / "data")
    pairs = list(plant(sorted(data.glob("*/*"))[::9]))
    record = audit(data, tmp_path / "out")
    assert found_share(pairs, record, data) >= 0.95
    originals = [
        [name for name in group if "planted" not in name] for group in record["duplicates"]
    ]
    # The sample has a few leaves that were photographed twice, always within one class.
    joined = [names for names in originals if len(names) > 1]
    assert sum(map(len, joined)) < 0.02 * 2640
    assert all(len({name.partition("/")[0] for name in names}) == 1 for names in joined)
