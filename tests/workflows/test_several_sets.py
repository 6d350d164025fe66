import collections
import json
import shutil

import pytest
from sklearn.metrics import accuracy_score

import cdnet
from cdnet import config
from cdnet.data import dataset, sources
from cdnet.data.sources.hints import Hints
from cdnet.data.sources.several import set_names
from cdnet.main import main
from cdnet.runtime.errors import UserError
from cdnet.workflows import prepare
from tests.helpers import (
    leaf,
    prepared,
    read_csv,
    read_metrics,
    train_words,
    write_masked,
    write_tree,
)

FIELD_NAMES = {"rust": "Leaf rust", "healthy": "No disease", "blight": "Scorch"}


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    """Synthetic leaves with splits and class names of their own, and a table beside them."""
    folder = tmp_path_factory.mktemp("sets") / "field"
    for kind, (disease, name) in enumerate(FIELD_NAMES.items()):
        for number in range(9):
            file = folder / ("test" if number < 3 else "train") / name / f"{number}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            leaf(5000 + 9 * kind + number, 48, disease).save(file)
    table = "from,to\nLeaf rust,synthetic rust\nNo disease,synthetic healthy\nScorch,(leave out)"
    (folder.parent / "names.csv").write_text(table)
    return folder


def settings_for(leaves, field):
    places = json.dumps([str(leaves), str(field)])
    return {"data.path": places, "data.rename": str(field.parent / "names.csv")}


def accuracies(run):
    rows = collections.defaultdict(list)
    for row in read_csv(run / "predictions.csv"):
        rows[row["image"].split("/")[0]].append((row["label"], row["prediction"]))
    return {name: accuracy_score(*zip(*pairs, strict=True)) for name, pairs in rows.items()}


def test_each_set_has_the_split_that_it_has_alone(leaves, field):
    both = prepared(settings_for(leaves, field) | {"data.image_size": 32, "data.rename": ""})
    alone = {
        f"{place.name}/{photo.name}": photo.split
        for place in (leaves, field)
        for photo in prepared({"data.path": place, "data.image_size": 32}).photos
    }
    assert {photo.name: photo.split for photo in both.photos} == alone
    assert both.findings.unshared_classes["field"] == sorted(FIELD_NAMES.values())


def test_a_copy_follows_the_split_that_another_set_gives_it(leaves, field, tmp_path):
    mine = shutil.copytree(leaves, tmp_path / "mine")
    for split in ("train", "test"):
        for file in (field / split / "Leaf rust").iterdir():
            shutil.copy(file, mine / "synthetic rust" / f"from-{split}-{file.name}")
    data = prepared(settings_for(mine, field) | {"data.image_size": 32})
    assert len(data.findings.duplicates) == 9 and not data.findings.across_splits
    assert {p.split for p in data.photos if "from-test" in p.name} == {"test"}


def test_a_run_gives_figures_for_each_set_and_eval_agrees(leaves, field, tmp_path, capsys):
    words = train_words(leaves, tmp_path / "run", settings_for(leaves, field))
    assert main(words) == 0
    sets = read_metrics(tmp_path / "run")["test"]["sets"]
    assert {name: each["accuracy"] for name, each in sets.items()} == accuracies(tmp_path / "run")
    assert sets["field"]["count"] == 6 and "field: Accuracy" in capsys.readouterr().out
    table = read_csv(tmp_path / "run/tables/sets.csv")
    assert float(table[1]["Accuracy, high"]) == sets["field"]["accuracy_interval"][1]
    assert main(words) == 0 and "nothing to do" in capsys.readouterr().err

    flags = [f"--rename={field.parent / 'names.csv'}", f"--out={tmp_path / 'eval'}"]
    assert main(["eval", str(tmp_path / "run"), str(field), str(leaves), *flags]) == 0
    test = read_metrics(tmp_path / "eval")["test"]
    assert test["sets"]["field"] == sets["field"]
    assert test["sets"][leaves.name]["count"] == 83 and not test["held_out"]


@pytest.mark.slow
def test_folds_and_lesion_models_give_figures_for_each_set(leaves, field, measurer, tmp_path):
    settings = settings_for(leaves, field) | {"data.folds": 2, "train.epochs": 1}
    assert main(train_words(leaves, tmp_path / "cv", settings)) == 0
    sets = read_metrics(tmp_path / "cv")["test"]["sets"]
    assert {name: each["accuracy"] for name, each in sets.items()} == accuracies(tmp_path / "cv")
    assert sets["field"]["count"] == 12  # Its own test photos are in no fold.

    places = [write_masked(tmp_path / name, {"val": n}) for name, n in (("a", 4), ("b", 8))]
    together, alone = (
        cdnet.evaluate(measurer, each).metrics["test"] for each in (places, places[1])
    )
    assert together["sets"]["b"]["mean_dice"] == pytest.approx(alone["mean_dice"], abs=1e-4)


def test_a_list_of_paths_can_be_given_in_every_way(tmp_path):
    assigned = config.defaults()
    assigned.data.path = [tmp_path, "b"]
    text = config.resolve({"data.path": json.dumps([str(tmp_path), "b"])})
    assert config.load(assigned, {}).data.path == text.data.path == (str(tmp_path), "b")
    assert config.resolve({"data.path": "[2026] photos"}).data.path == "[2026] photos"


def test_sets_are_named_by_as_much_of_their_paths_as_tells_them_apart():
    assert set_names(["/a/lab", "/a/field.csv", "tfds:x"]) == ["lab", "field.csv", "tfds:x"]
    assert set_names(["/a/2025/photos", "/a/2026/photos"]) == ["2025-photos", "2026-photos"]
    with pytest.raises(UserError, match="given twice"):
        set_names(["/a/lab", "/a/b/../lab/"])


@pytest.mark.parametrize("name, message", [("test", "like a test split"), ("masked", "no classes")])
def test_a_set_that_cannot_be_meant_for_training_is_refused(field, tmp_path, name, message):
    other = field / "test" if name == "test" else write_masked(tmp_path / name, {"train": 2})
    with pytest.raises(UserError, match=message):
        prepared({"data.path": [field / "train", other]})


def test_a_fold_gains_no_test_photos_from_a_set_that_it_lacks(leaves, tmp_path):
    rows = "image,label,group\n" + "".join(f"{n}.png,rust,{n % 2}\n" for n in range(8))
    write_tree(tmp_path, {f"{n}.png": None for n in range(8)} | {"plots.csv": rows})
    places = [leaves, tmp_path / "plots.csv"]
    settings = config.resolve({"data.path": places, "data.image_size": 32, "data.folds": 3})
    data = dataset.into_folds(prepare.load_data(settings)[1], 3, 0)
    folds = (dataset.fold(data, f"fold-{n}") for n in (1, 2, 3))
    tested = [p for f in folds for p in dataset.split(f, settings.data, is_fold=True).split("test")]
    assert sorted(p.name for p in tested) == sorted(p.name for p in data.photos)


def test_a_label_column_applies_to_the_sets_that_have_tables(field, tmp_path):
    write_tree(tmp_path, {"1.png": None, "a.csv": "image,seen\n1.png,rust"})
    listing = sources.read([str(field), str(tmp_path / "a.csv")], Hints(label_column="seen"))
    assert {photo.label for photo in listing.photos} == {"rust", *FIELD_NAMES.values()}


def test_one_set_with_several_labels_makes_all_so(field, tmp_path):
    write_tree(tmp_path, {"1.png": None, "a.csv": "image,label\n1.png,rust;scab"})
    listing = sources.read([str(field), str(tmp_path / "a.csv")])
    assert all(photo.labels for photo in listing.photos)
