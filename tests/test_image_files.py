"""Folders and image files as people have them."""

import unicodedata

import numpy as np
import pytest
from PIL import Image

from keras_jump.data.images import image_rows
from keras_jump.workflow.checking import labels as screening
from keras_jump.workflow.console import Console
from keras_jump.workflow.reading import opening


def save(path, shade=0, size=(8, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size, shade).save(path)


def shades(samples):
    return list(image_rows(samples.content.root, samples.content.names, (8, 8, 1))[:][:, 0, 0, 0])


def test_every_kind_of_image_decodes_to_what_a_viewer_shows(tmp_path):
    picture = Image.new("RGB", (32, 48), "white")
    picture.paste((200, 30, 30), (0, 0, 32, 24))  # Red above white.
    exif = Image.Exif()
    exif[0x0112] = 6
    see_through = Image.new("RGBA", (32, 48), (0, 0, 0, 0))
    see_through.paste((200, 30, 30, 255), (0, 0, 32, 24))
    picture.save(tmp_path / "plain.JPG")
    picture.resize((300, 200)).save(tmp_path / "large.jpeg")
    picture.convert("CMYK").save(tmp_path / "cmyk.jpg")
    picture.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif)
    picture.quantize().save(tmp_path / "palette.png")
    picture.save(tmp_path / "web.webp")
    see_through.save(tmp_path / "alpha.png")
    see_through.save(tmp_path / "alpha.gif")
    names = sorted(path.name for path in tmp_path.iterdir())
    for name, pixels in zip(names, image_rows(tmp_path, names, (16, 16, 3))[:], strict=True):
        np.testing.assert_allclose(pixels[[2, 13], 8], [(200, 30, 30), (255, 255, 255)], atol=12, err_msg=name)

    Image.fromarray(np.repeat(np.array([[0], [1000], [4000]], "uint16"), 3, axis=1)).save(tmp_path / "deep.png")
    assert image_rows(tmp_path, ["deep.png"], (3, 3, 3))[:][0, :, 0, 1].tolist() == [0, 64, 255]


def test_class_folders_with_clutter_and_broken_files(tmp_path):
    for shade, name in enumerate(["1/1.png", "1/2.png", "1/10.png", "2/é ü.png", "10/猫.PNG", "10/deeper/a.png"]):
        save(tmp_path / "Train" / name, shade)
    save(tmp_path / "test/2/t.png", 9)
    save(tmp_path / "Train/1/.ipynb_checkpoints/1-checkpoint.png")
    (tmp_path / "Train/empty").mkdir()
    for name in (".DS_Store", "1/._1.png", "1/Thumbs.db", "1/3.png", "2/notes.txt"):
        (tmp_path / "Train" / name).touch()
    Image.effect_noise((64, 64), 50).save(cut := tmp_path / "Train/1/4.jpg")
    cut.write_bytes(cut.read_bytes()[:900])

    console = Console(False)
    train, test = opening.read_labelled(tmp_path, None, console.notes)
    train = train.inspected(console).readable(console)
    assert [name.removeprefix("Train/") for name in train.ids] == [
        *("1/1.png", "1/2.png", "1/10.png", "2/é ü.png", "10/猫.PNG", "10/deeper/a.png")
    ]
    assert shades(train) == [0, 1, 2, 3, 4, 5] and list(train.labels) == ["1", "1", "1", "2", "10", "10"]
    assert screening.class_names(train.labels, "") == ["1", "2", "10"] and list(test.ids) == ["test/2/t.png"]
    notes = " ".join(console.notes)
    for expected in (
        "Train/empty holds no image",
        "notes.txt",
        "2 of 8",
        "3.png (empty)",
        "4.jpg (image file is trunc",
    ):
        assert expected in notes
    assert "Thumbs" not in notes and "._1" not in notes


def test_a_class_named_train_is_a_class(tmp_path):
    save(tmp_path / "train/a.png")
    save(tmp_path / "ship/b.png")
    train, test = opening.read_labelled(tmp_path, None, [])
    assert list(train.labels) == ["ship", "train"] and test is None


@pytest.mark.parametrize(
    "cells",
    [
        ["images/10.png", "images/1.png", "images/2.png", "images/é.png"],
        ["10.png", "1.PNG", "2.png", "é.png"],
        ["images\\10.png", ".\\images\\1.png", "./images/2.png", "images\\é.png"],
        ["10", "1", "2", unicodedata.normalize("NFD", "é")],
    ],
)
@pytest.mark.parametrize("given", ["labels.csv", "."])
def test_a_table_of_paths_in_another_order(tmp_path, cells, given):
    for name, shade in {"1": 1, "2": 2, "10": 10, unicodedata.normalize("NFD", "é"): 99}.items():
        save(tmp_path / f"images/{name}.png", shade)
    rows = [f"{cell},{label}" for cell, label in zip(cells, ("ten", "one", "two", "NA"), strict=True)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]), "utf-8")
    samples, _ = opening.read_labelled(tmp_path / given, None, [])
    assert dict(zip(samples.labels, shades(samples), strict=True)) == {"ten": 10, "one": 1, "two": 2, "NA": 99}


def test_paths_that_are_ambiguous_or_lost(tmp_path):
    save(tmp_path / "a/1.png")
    save(tmp_path / "b/1.png")
    (tmp_path / "t.csv").write_text("file,label\n1.png,x\n")
    with pytest.raises(ValueError, match=r"1\.png could be any of a/1\.png, b/1\.png"):
        opening.read_labelled(tmp_path / "t.csv", None, [])
    (tmp_path / "t.csv").write_text("file,label\n5.png,x\n6.png,y\na/1.png,y\n")
    with pytest.raises(ValueError, match=r"2 of the 3 images.*5\.png \(missing\)"):
        opening.read_labelled(tmp_path / "t.csv", None, [])[0].inspected(Console(False)).readable(Console(False))
