import pytest

from cdnet.data import sources
from cdnet.data.sources.hints import Hints
from cdnet.runtime.errors import UserError
from tests.helpers import accounted, write_photos, write_tree

PHOTOS = ["blight/1.png", "healthy/1.png", "rust/1.png", "scab/1.png"]


def read(folder, table, data="photos"):
    (folder / "names.csv").write_text(table, encoding="utf-8")
    return sources.read(str(folder / data), Hints(rename=str(folder / "names.csv")))


def labels(listing):
    return [photo.label for photo in listing.photos]


@pytest.fixture
def folder(tmp_path):
    write_photos(tmp_path / "photos", PHOTOS)
    return tmp_path


@pytest.mark.parametrize(
    "table, wanted",
    [
        ("from,to\nrust,ill\nscab,ill", ["blight", "healthy", "ill", "ill"]),
        ("from,to\nrust,scab\nscab,rust", ["blight", "healthy", "scab", "rust"]),
        ("\ufeffNames\r\nNote;To;From\r\nx; rôt ;rust\r\n;;", ["blight", "healthy", "rôt", "scab"]),
        ("from,to\nrust,(Leave\xa0out)\nmildew,rust", ["blight", "healthy", "scab"]),
    ],
)
def test_each_label_is_renamed_once(folder, table, wanted):
    listing = read(folder, table)
    assert labels(listing) == wanted
    assert accounted(listing) == PHOTOS and "renamed by 'names.csv'" in listing.reading()


@pytest.mark.parametrize(
    "table, message",
    [
        ("old,new\nrust,ill", "the columns from and to"),
        ("from,to,to\nrust,a,b", "one column to"),
        ("from,to", "no rows"),
        ("from,to\nrust,ill\nscab,", "line 3: a name is missing"),
        ("from,to\nrust,#N/A", "line 2: a name is missing"),
        ("from,to\nrust,a\nrust,b", "'b' here, and 'a' above"),
        ("from,to\nrust,a;b", "one class"),
        ("from,to\nRust,ill", "would not be used"),
        ("from,to\nrust,Scab", "spelt in several ways"),
        ("from,to\n" + "".join(f"{p[:-6]},(leave out)\n" for p in PHOTOS), "leaves no photo"),
    ],
)
def test_a_table_with_two_readings_or_none_is_refused(folder, table, message):
    with pytest.raises(UserError, match=message):
        read(folder, table)


def test_a_table_mends_spellings_that_are_otherwise_refused(tmp_path):
    write_tree(
        tmp_path, {"1.png": None, "2.png": None, "a.csv": "image,label\n1.png,Rust\n2.png,rust"}
    )
    with pytest.raises(UserError, match="--rename"):
        sources.read(str(tmp_path / "a.csv"))
    assert labels(read(tmp_path, "from,to\nRust,rust", "a.csv")) == ["rust", "rust"]


def test_each_of_a_photos_several_labels_is_renamed_or_dropped(tmp_path):
    rows = "image,label\n1.png,rust;scab\n2.png,rust;blight\n3.png,blight\n4.png,scab;spot"
    write_tree(tmp_path, {f"{n}.png": None for n in range(1, 5)} | {"a.csv": rows})
    listing = read(tmp_path, "from,to\nscab,rust\nblight,(leave out)", "a.csv")
    assert [photo.labels for photo in listing.photos] == [("rust",), ("rust",), ("rust", "spot")]
