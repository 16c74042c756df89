import io
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from tiny_encoders import write_images

from base.errors import FedkinError
from data.formats.registry import read_table
from data.pictures import pictures_in
from data.sources.opening import count_sites, open_source
from data.sources.shipping import as_shipped, ship
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.settings import Settings

QUICK = {"strategy": "fedavg", "model.name": "linear", "rounds": 5, "data.target": "label"}
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def seen(path):
    (picture,) = pictures_in(read_table(Path(path))["image"])
    return np.asarray(picture.open())


def data(**given):
    return Settings.load({"data": given}).data


def test_a_run_learns_from_folders_and_predicts_for_a_folder_or_a_file(run, cli):
    done = run(QUICK, {"data.path": write_images("sites")})
    assert done.result["data"]["columns"] == {"image": {"kind": "image", "inputs": 108}}
    assert done.result["test"]["accuracy"] == 1
    new = write_images("new", 1, 2, size=(40, 25), labelled=False, seed=1) / "s0"
    printed = pd.read_csv(io.StringIO(cli("predict", done.path, new, "--site", "s0")[1]))
    assert list(printed["file"]) == ["blue0.png", "blue1.png", "red0.png", "red1.png"]
    assert list(printed["prediction"]) == ["blue", "blue", "red", "red"]
    assert done.export("s1").predict(new / "red0.png").tolist() == ["red"]
    done.join(write_images("late", 1, seed=2) / "s0", "late")
    assert done.result["sites"]["late"]["test"]["accuracy"] == 1


def test_a_run_on_arrays_takes_files_and_their_classes(run):
    images = np.stack([PIXELS, 255 - PIXELS] * 5)
    np.savez("all.npz", x=images, y=["blue", "red"] * 5)
    done = run(QUICK, {"data.path": "all.npz", "data.target": "y", "data.sites": 2})
    Image.fromarray(PIXELS).save("one.png")
    np.testing.assert_allclose(done.encode("one.png"), done.encode(images[:1]), rtol=0.02)
    done.join(write_images("late", 1) / "s0", "late")
    assert done.result["sites"]["late"]["rows"]["train"] == 16


@pytest.mark.parametrize(
    ("sizes", "inputs"), [([(5, 7), (9, 9)], 64 * 64 * 3), ([(300, 2)] * 2, 64 * 64 * 3)]
)
def test_files_of_other_or_large_sizes_are_resized(run, sizes, inputs):
    write_images("sites", 2, 3, sizes[0])
    write_images("sites", 1, 3, sizes[1])
    done = run(QUICK, {"data.path": "sites", "rounds": 1})
    assert done.result["data"]["columns"]["image"]["inputs"] == inputs


def test_grey_files_stay_grey_unless_some_site_has_colour(run):
    for site, channels in enumerate([1, 3]):
        for path in write_images("sites", 2, 3).glob("s[01]/*/*" if not site else "s1/*/*"):
            Image.open(path).convert("L").save(path)
        done = run(QUICK, {"data.path": "sites", "rounds": 1})
        assert done.result["data"]["columns"]["image"]["inputs"] == 36 * channels


def test_clustering_never_sees_the_classes(run):
    write_images("sites", 2)
    write_images("sites/x", 1, labelled=False).joinpath("s0").rename("sites/plain")
    done = run({"strategy": "fmtc", "fmtc.clusters": 2, "data.path": "sites"})
    assert list(done.result["data"]["columns"]) == ["image"]
    assert done.sites == ["plain", "s0", "s1"]
    assert "No site's rows were found in 'x'" in str(done.result["warnings"])
    found = done.predict("sites/plain", "plain")
    assert len(set(found[:10])) == len(set(found[10:])) == 1 != len(set(found))


def test_hidden_files_other_files_and_circular_links_are_passed_over():
    site = write_images("sites", 1, 2) / "s0"
    before = read_table(site).digest()
    for name in ".DS_Store", "red/._red0.png", ".git/a.png", "__MACOSX/a.png", "red/notes.csv":
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_text("x")
    (site / "red/back").symlink_to(site)
    assert (table := read_table(site)).digest() == before
    assert table.form == "image files, and 1 other file passed over"
    shutil.copy(site / "red/red0.png", site / "red/red1.png")
    assert read_table(site).digest() != before


def test_images_beside_tables_are_no_site():
    write_images("sites", 1)
    Path("sites/a.csv").write_text("x,y\n1,2\n")
    assert list(open_source(data(path="sites"), 0)) == ["a"]


def test_one_folder_of_classes_is_dealt_out_and_turned():
    one = write_images("sites", 1, size=(4, 6)) / "s0"
    dealt = data(path=one, sites=4, target="label", partition="rotate", groups=4)
    assert count_sites(dealt) == 4
    table = open_source(dealt, 0)["site-1-rot90"]()
    picture = pictures_in(table["image"])[0]
    assert picture.name.startswith(table["label"][0])
    np.testing.assert_array_equal(picture.open(), np.rot90(Image.open(picture.path)))
    assert list(open_source(data(path="sites", sites=4), 0)) == ["s0"]  # which has classes
    with pytest.raises(FedkinError, match=r"one set of images.*data\.sites"):
        open_source(data(path=one / "red"), 0)


def test_folders_named_train_and_test_give_the_split(run):
    for name, each in {"train": 5, "val": 2, "test": 3}.items():
        Path("sites/a").mkdir(parents=True, exist_ok=True)
        write_images(name, 1, each).joinpath("s0").rename(f"sites/a/{name}")
    result = run(QUICK, {"data.path": "sites"}).result
    assert result["data"]["classes"] == ["blue", "red"]
    assert result["sites"]["a"]["rows"] == {"train": 14, "test": 6}


def test_folders_travel_to_a_clusters_workers(monkeypatch):
    original = data(path=write_images("sites", 2, 2), target="label")
    ship(original, Path("app"))
    digests = {k: load().digest() for k, load in open_source(original, 0).items()}
    shutil.rmtree("sites")
    monkeypatch.chdir("app")
    assert {k: x().digest() for k, x in open_source(as_shipped(original), 0).items()} == digests


def test_an_image_is_seen_as_a_viewer_shows_it():
    (exif := Image.Exif())[0x0112] = 6  # turn it clockwise
    Image.fromarray(np.rot90(PIXELS)).save("turned.png", exif=exif)
    np.testing.assert_array_equal(seen("turned.png"), PIXELS)
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save("deep.png")
    np.testing.assert_array_equal(seen("deep.png"), PIXELS[..., 0])
    opaque = PIXELS[..., :1] > 127
    Image.fromarray(np.dstack([PIXELS, opaque * np.uint8(255)])).save("holes.png")
    np.testing.assert_array_equal(seen("holes.png"), np.where(opaque, PIXELS, 255))
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save("print.JPG")
    np.testing.assert_allclose(seen("print.JPG")[0, 0], (255, 0, 0), atol=3)


@in_one_folder
@given(
    st.sampled_from(["png", "bmp", "tiff", "ppm"]), st.integers(1, 9), st.sampled_from([(), (3,)])
)
def test_a_lossless_file_gives_its_pixels_back(suffix, side, channels):
    pixels = np.random.default_rng(side).integers(0, 256, (side, 5, *channels), np.uint8)
    Image.fromarray(pixels).save(f"a.{suffix}")
    np.testing.assert_array_equal(seen(f"a.{suffix}"), pixels)


@in_one_folder
@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from(["png", "jpg", "gif", "webp", "tiff"]), st.integers(0, 200), st.binary())
def test_a_damaged_file_is_read_or_named(suffix, cut, noise):
    Image.fromarray(PIXELS).save(path := Path(f"a.{suffix}"))
    path.write_bytes(path.read_bytes()[:cut] + noise)
    try:
        outcome = str(seen(path).dtype)
    except FedkinError as error:
        outcome = str(error)
    assert outcome == "uint8" or outcome.startswith(f"{path} cannot be decoded")


def test_a_name_that_is_not_unicode_is_escaped():
    site = write_images("sites", 1, 1) / "s0"
    (site / "red").rename(site / os.fsdecode(b"r\xf6d"))
    assert read_table(site)["label"].tolist() == ["blue", r"r\xf6d"]


def test_a_corrupt_image_stops_the_run_and_a_node_keeps_its_name(run):
    bad = write_images("sites") / "s1/red/Ann Lee.png"
    bad.write_text("no image")
    with pytest.raises(FedkinError, match=r"Site 's1': .*Ann Lee\.png cannot be decoded"):
        run(QUICK, {"data.path": "sites"})
    node = EmbeddedGrid([{"site": "a", "data": str(bad.parent.parent), "rows-per-input": 0}])
    with pytest.raises(FedkinError, match="one of its image files cannot be decoded") as refusal:
        run(QUICK, {"data.path": "@nodes"}, grid=node)
    assert "Ann" not in str(refusal.value)


def test_a_private_run_refuses_image_files(run):
    Path("book.csv").write_text("column,low,high,levels\nimage,0,255,\nlabel,,,blue|red\n")
    private = {"privacy.epsilon": 1, "data.codebook": "book.csv"}
    with pytest.raises(FedkinError, match="a private run takes no image files"):
        run(QUICK, private, {"data.path": write_images("sites")})
