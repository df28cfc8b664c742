"""`kj.train` and `kj.predict`, from files to files."""

import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
import zipfile
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import blobs, f1, picture_folder, run_python, table_file, tensorflow_only
from PIL import Image

import keras_jump as kj
from keras_jump.workflow.checking.dataset import checked
from keras_jump.workflow.console import Console, TrainingBar
from keras_jump.workflow.features import pretrained
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading import opening
from keras_jump.workflow.run_folder import RunFolder

pytestmark = tensorflow_only


def train(data, out, **options):
    return kj.train(data, out, **{"epochs": 10, "verbose": False, **options})


def found(result, wrong_ids):
    report = result.label_report()
    return f1(report["is_label_issue"], report["id"].isin(wrong_ids))


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    table, truth = table_file(folder / "data.csv")
    return folder, table, truth, train(folder / "data.csv", folder / "run")


def test_a_table_gives_its_wrong_labels_and_a_model_with_its_preprocessing(table_run):
    folder, table, truth, result = table_run
    labelled = table["label"] != ""
    assert result.class_names == ["007", "<b>x</b>", "=1+1"] and result.samples == labelled.sum() < len(table)
    assert found(result, table.index[labelled & (table["label"] != truth)]) > 0.9
    report = result.label_report()
    assert list(report["given_label"]) == list(table["label"][report["id"]])
    assert report["label_quality"].is_monotonic_increasing and "'=1+1" in (folder / "run/labels.csv").read_text()

    new = table.drop(columns=["id", "label"]).rename(columns=str.upper).iloc[::-1, ::-1]
    new.to_csv(folder / "new.tsv", sep="\t", index=False)
    predictions = kj.predict(folder / "run", folder / "new.tsv", folder / "p.csv", verbose=False)
    assert (predictions["predicted_label"] == truth[::-1]).mean() > 0.95
    assert list(pd.read_csv(folder / "p.csv")) == ["id", "predicted_label", "confidence"]

    program = f"""
import keras, sys, numpy as np, tensorflow as tf
model = keras.saving.load_model({str(folder / "run/model.keras")!r})
row = {table.drop(columns=["id", "label"]).iloc[-1].to_dict()}
print(model({{name: tf.constant([value]) for name, value in row.items()}}).numpy().max())
assert "keras_jump" not in sys.modules"""
    assert float(run_python("-c", program)) == pytest.approx(predictions["confidence"][0], abs=1e-4)


def test_nothing_is_overwritten_unasked(table_run, tmp_path):
    folder, _, _, result = table_run
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert train(folder / "data.csv", folder / "run") == result
    with pytest.raises(FileExistsError, match="--overwrite"):
        train(folder / "data.csv", folder / "run", seed=1)
    with pytest.raises(ValueError, match="would write over"):
        train(folder / "data.csv", folder / "run", corrections=folder / "run/labels.csv", overwrite=True)
    (tmp_path / "labels.csv").write_text("file,label\n")
    with pytest.raises(ValueError, match="not from a run"):
        train(tmp_path, tmp_path, overwrite=True)
    with pytest.raises(FileExistsError, match="other than predictions"):
        kj.predict(folder / "run", folder / "data.csv", folder / "data.csv")
    with pytest.raises(ValueError, match="no column 'size'"):
        kj.predict(folder / "run", folder / "run/labels.csv")
    with pytest.raises(FileNotFoundError, match="no finished run"):
        kj.predict(tmp_path, folder / "data.csv")
    assert before == {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_corrected_and_confirmed_labels_are_trusted(table_run, tmp_path):
    folder, table, _, _ = table_run
    edited = pd.read_csv(folder / "run/labels.csv", dtype=str)
    edited.loc[0, "given_label"] = edited["predicted_label"][0]
    edited.loc[1, "is_label_issue"] = "FALSE"
    edited.to_csv(tmp_path / "edited.csv", sep=";", index=False, encoding="utf-8-sig")
    table[::-1].to_csv(tmp_path / "sorted.csv", index=False)
    report = train(tmp_path / "sorted.csv", tmp_path / "run", corrections=tmp_path / "edited.csv").label_report()
    assert "2 labels are trusted" in (tmp_path / "run/run.json").read_text()
    assert list(report)[5:] == [
        "spot_check",
        "duplicate_of",
        "is_outlier",
        "copies_disagree",
        "key",
        "fingerprint",
        "source_label",
    ]
    fixed, kept, untouched = (report.set_index("key").loc[key] for key in edited["key"][:3])
    assert fixed["given_label"] == edited["predicted_label"][0].removeprefix("'") != fixed["source_label"]
    assert fixed["source_label"] == table["label"][int(fixed.name)] and fixed["id"] == 599 - int(fixed.name)
    assert fixed["label_quality"] == kept["label_quality"] == 1 and untouched["is_label_issue"]


@pytest.mark.slow
def test_a_stopped_run_goes_on_to_the_same_end(table_run, tmp_path, monkeypatch, capsys):
    folder = table_run[0]

    def interrupt(self, epoch, logs=None):
        if epoch == 5:
            raise KeyboardInterrupt

    RunFolder(tmp_path).begin("a run that failed before its first checkpoint")
    monkeypatch.setattr("keras_jump.workflow.training.CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingBar, "on_epoch_end", interrupt)
        train(folder / "data.csv", tmp_path)
    with pytest.raises(FileExistsError):
        train(folder / "data.csv", tmp_path, epochs=11)
    train(folder / "data.csv", tmp_path, verbose=True)
    assert "after epoch 5" in capsys.readouterr().out and not (tmp_path / "checkpoint").exists()
    assert (tmp_path / "labels.csv").read_bytes() == (folder / "run/labels.csv").read_bytes()


@pytest.mark.slow
def test_a_second_run_on_one_folder_is_refused_and_a_damaged_checkpoint_named(table_run, tmp_path, monkeypatch):
    data = table_run[0] / "data.csv"

    def interrupt(self, epoch, logs=None):
        if epoch == 1:
            with pytest.raises(OSError, match="Another run is using"):
                train(data, tmp_path, epochs=3, overwrite=True)
            raise KeyboardInterrupt

    monkeypatch.setattr("keras_jump.workflow.training.CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingBar, "on_epoch_end", interrupt)
        train(data, tmp_path, epochs=3)
    (checkpoint,) = tmp_path.glob("checkpoint/*/*.h5")
    for file in (checkpoint, tmp_path / "checkpoint/run.json"):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2])
        with pytest.raises((OSError, ValueError), match=f"{file.name} is damaged.*--overwrite"):
            train(data, tmp_path, epochs=3)
    file.write_bytes(whole)
    assert train(data, tmp_path, epochs=3, overwrite=True).noise_rate == pytest.approx(0.2, abs=0.05)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(
        path.name for path in table_run[3].folder.iterdir()
    )


@pytest.mark.parametrize("name", ["model.keras", "run.json"])
@pytest.mark.parametrize("damage", [lambda data: data[:-200], lambda data: data[:900] + bytes(300) + data[1200:]])
def test_a_damaged_run_names_the_file_and_the_remedy(table_run, tmp_path, name, damage):
    data, run = table_run[0] / "data.csv", shutil.copytree(table_run[3].folder, tmp_path / "run")
    (run / name).write_bytes(damage((run / name).read_bytes()))
    for use in (lambda: train(data, run), lambda: kj.predict(run, data)):
        with pytest.raises(ValueError, match=f"{name} is damaged.*--overwrite"):
            use()


@pytest.mark.parametrize("name", ["model.keras", "labels.csv", "report.html"])
def test_a_run_that_lost_a_file_is_not_called_finished(table_run, tmp_path, name):
    (shutil.copytree(table_run[3].folder, tmp_path / "run") / name).unlink()
    with pytest.raises(FileNotFoundError, match=f"{name} is missing.*--overwrite"):
        train(table_run[0] / "data.csv", tmp_path / "run")


def test_a_run_never_takes_the_place_of_a_class(tmp_path):
    truth = picture_folder(tmp_path, size=30)
    with pytest.raises(ValueError, match="holds some of the images"):
        train(tmp_path, tmp_path / "2")
    for folder in ("2", "run"):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "run.json").write_text("{}")
    notes = []
    assert sorted(opening.read_labelled(tmp_path, None, notes)[0].ids) == sorted(truth) and "run " not in str(notes)


def test_text(tmp_path):
    rng, truth = np.random.default_rng(0), np.arange(600) % 3
    topics = [["Goal", "match", "striker"], ["bank", "LOAN", "shares"], ["Ärger", "école", "щи"]]
    texts = [" ".join([*rng.choice(topics[c], 2), *rng.choice(["the", "a", "of", "it,"], 5)]) + "!" for c in truth]
    labels = kj.noise.symmetric(truth, 0.3, seed=0)
    pd.DataFrame({"post": texts, "class": labels}).to_csv(tmp_path / "t.csv", index=False)
    assert found(train(tmp_path / "t.csv", tmp_path / "run", epochs=None), np.flatnonzero(labels != truth)) > 0.95
    (tmp_path / "new.csv").write_text("post\nЩИ\nunheard words and a loan\nwhat a goal\n", "utf-8")
    assert list(kj.predict(tmp_path / "run", tmp_path / "new.csv")["predicted_label"]) == ["2", "1", "0"]


@pytest.mark.slow
def test_an_npz_of_vectors_with_class_names(tmp_path):
    data, test = blobs(), blobs(seed=1)
    data.x[0, 0] = np.nan
    np.savez(
        tmp_path / "d.npz", x_train=data.x, y_train=data.y, x_test=test.x, y_test=test.truth, class_names=list("zyx")
    )
    result = train(tmp_path / "d.npz", tmp_path / "run")
    assert found(result, np.flatnonzero(data.wrong)) > 0.9 and result.test_accuracy > 0.97
    predicted = kj.predict(tmp_path / "run", tmp_path / "d.npz")["predicted_label"]
    assert (predicted == np.array(list("zyx"))[test.truth]).mean() == pytest.approx(result.test_accuracy)


def test_float_images_in_an_npz_predict_files_too(tmp_path):
    truth = picture_folder(tmp_path / "data", noise=0, mode="L")
    names = sorted(truth)
    x = np.stack([np.asarray(Image.open(tmp_path / "data" / name)) for name in names]) / 127.5 - 1
    np.savez(tmp_path / "d.npz", X=x, y=[truth[name] for name in names])
    train(tmp_path / "d.npz", tmp_path / "run", epochs=4)
    predictions = kj.predict(tmp_path / "run", tmp_path / "data")
    assert (predictions["predicted_label"] == predictions["id"].map(truth)).mean() > 0.95


@pytest.fixture
def no_downloads(monkeypatch):
    def refuse(*args, **kwargs):
        raise Exception("URL fetch failure")

    monkeypatch.setattr("keras.src.utils.file_utils.get_file", refuse)
    monkeypatch.setattr(pretrained, "default_name", lambda: pretrained.EFFICIENT_NET)


@pytest.mark.slow
def test_images_stream_from_disk_and_show_in_tensorboard(tmp_path, monkeypatch, no_downloads, capsys):
    truth = picture_folder(tmp_path / "data")
    (tmp_path / "data/2/0.png").write_bytes(b"")
    monkeypatch.setattr("keras_jump.workflow.features.images.DECODED_BYTES", 0)
    with pytest.raises(OSError, match=r"resnet50 cannot be had.*--backbone small-cnn"):
        train(tmp_path / "data", tmp_path / "run", backbone="resnet50")
    result = train(tmp_path / "data", tmp_path / "run", verbose=True)
    printed = capsys.readouterr().out
    assert "2/0.png (empty)" in printed and "small-cnn, from scratch" in printed and " left" in printed
    assert result.class_names == ["1", "2", "10"]
    assert found(result, [name for name, label in truth.items() if name.split("/")[0] != label]) > 0.85
    predictions = kj.predict(tmp_path / "run", tmp_path / "data", verbose=False)
    assert (predictions["predicted_label"] == predictions["id"].map(truth)).mean() > 0.95

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", tmp_path / "run/tensorboard", "--load_fast=false"]
    with subprocess.Popen([*command, "--host=127.0.0.1", f"--port={port}"], stderr=subprocess.DEVNULL) as server:
        try:
            images, curves = (served(port, f"{plugin}/tags")["."] for plugin in ("images", "scalars"))
        finally:
            server.kill()
    worst = result.label_report().iloc[0]
    assert min(images) == f"most_suspect/01 given {worst.given_label}, suggested {worst.predicted_label} ({worst.id})"
    assert len(images) == 32 and "selection/trusted" in curves


def served(port, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(240):
        time.sleep(0.25)
        try:
            if (answer := json.load(direct.open(f"http://127.0.0.1:{port}/data/plugin/{path}"))).get("."):
                return answer
        except OSError:
            pass
    raise AssertionError("TensorBoard showed nothing")


@pytest.mark.slow
def test_frozen_features_are_computed_once_and_fine_tuning_moves_the_backbone(tmp_path, small_pretrained):
    truth = picture_folder(tmp_path / "data")
    wrong = [name for name, label in truth.items() if name.split("/")[0] != label]
    assert found(train(tmp_path / "data", tmp_path / "frozen", image_size=16, epochs=30), wrong) > 0.9
    assert sum(small_pretrained) == len(truth)
    assert found(train(tmp_path / "data", tmp_path / "tuned", image_size=16, fine_tune=True, epochs=3), wrong) > 0.9
    assert sum(small_pretrained) == len(truth)
    frozen, tuned = (keras.saving.load_model(tmp_path / name / "model.keras") for name in ("frozen", "tuned"))
    kernels = [next(w.numpy() for w in model.weights if len(w.shape) == 4) for model in (frozen, tuned)]
    np.testing.assert_array_equal(kernels[0], pretrained.load("", 16).get_weights()[0])
    assert 0 < np.abs(kernels[0] - kernels[1]).max() < 0.01
    large = np.asarray(Image.open(tmp_path / "data" / wrong[0]).resize((50, 40)))[None]
    assert ["1", "2", "10"][tuned.predict_on_batch(large).argmax()] == truth[wrong[0]]


@pytest.mark.parametrize(("name", "family"), [("resnet50", "resnet"), ("MobileNetV2", "mobilenet_v2")])
def test_applications_get_their_own_preprocessing(name, family):
    def identity(shape, weights):
        return keras.layers.Identity()

    identity.args = kj.backbones.builder(name).args
    pixels, images = keras.Input((4, 4, 3)), np.random.default_rng(0).uniform(0, 255, (2, 4, 4, 3)).astype("float32")
    ours = keras.Model(pixels, pretrained._from_applications(identity, pixels))(images)
    np.testing.assert_allclose(ours, getattr(keras.applications, family).preprocess_input(images.copy()), atol=1e-3)


def test_a_backbone_that_cannot_work_does_not_blame_the_download(no_downloads):
    with pytest.raises(ValueError, match=r"cannot take images of 32 pixels.*--image-size"):
        pretrained.load("InceptionV3", 32)
    with pytest.raises(ValueError, match="no backbone named 'resnet51'"):
        pretrained.load("resnet51", 32)


@pytest.mark.hub
def test_presets_by_name_and_of_one_size(tmp_path, monkeypatch):
    hub = pytest.importorskip("keras_hub")
    sizes = {"num_layers": 1, "num_heads": 1, "hidden_dim": 8}
    hub.models.ViTBackbone((24, 24, 3), (8, 8), mlp_dim=8, **sizes).save_to_preset(vit := str(tmp_path / "vit"))
    hub.models.BertBackbone(9, intermediate_dim=8, **sizes).save_to_preset(bert := str(tmp_path / "bert"))
    monkeypatch.setitem(hub.src.utils.preset_utils.BUILTIN_PRESETS["dinov2_small"], "kaggle_handle", vit)
    assert pretrained.load("dinov2_small", 112).input_shape == (None, 24, 24, 3)
    picture_folder(tmp_path / "data", size=30)
    with pytest.raises(ValueError, match="only images of 24 pixels"):
        train(tmp_path / "data", tmp_path / "run", backbone=vit, image_size=32)
    with pytest.raises(ValueError, match="not a model of images"):
        train(tmp_path / "data", tmp_path / "run", backbone=bert)
    assert not (tmp_path / "run").exists()


def test_semi_trains_on_images_that_have_no_label(tmp_path, capsys):
    truth = picture_folder(tmp_path / "data")
    (tmp_path / "data/Unlabeled").mkdir()
    for number, name in enumerate(list(truth)[:120]):
        (tmp_path / "data" / name).rename(tmp_path / "data" / ("Unlabeled" if number % 2 else "") / Path(name).name)
        del truth[name]
    result = train(tmp_path / "data", tmp_path / "run", preset="semi", backbone="mlp", verbose=True)
    assert "120 samples that have no label" in "".join(capsys.readouterr())
    assert result.class_names == ["1", "2", "10"] and sorted(result.label_report()["id"]) == sorted(truth)
    assert found(result, [name for name in truth if not name.startswith(f"{truth[name]}/")]) > 0.9


def test_a_run_folder_of_format_1_still_predicts(tmp_path):
    table, truth = table_file(tmp_path / "data.csv")
    predictions = kj.predict(Path(__file__).with_name("saved") / "run-v1", tmp_path / "data.csv")
    assert len(predictions) == len(table) and (predictions["predicted_label"] == truth).mean() > 0.95


def test_a_stopped_run_of_format_1_goes_on(tmp_path, capsys):
    with zipfile.ZipFile(Path(__file__).with_name("saved") / "stopped-run-v1.zip") as archive:
        archive.extractall(tmp_path)
    result = train(tmp_path / "data", tmp_path / "run", backbone="linear", image_size=8, epochs=4, verbose=True)
    assert result.samples == 12 and "after epoch 2" in capsys.readouterr().out


@pytest.mark.slow
def test_a_tfds_set_by_name(tfds_fashion, tmp_path):
    result = train("fashion_mnist", tmp_path, epochs=5)
    assert result.samples == 400 and "Ankle boot" in result.class_names and result.test_accuracy > 0.6


@pytest.mark.parametrize("name", ["t.csv", "posts.csv"])
def test_a_stopped_run_of_format_2_goes_on_with_the_network_that_it_had(tmp_path, capsys, name):
    with zipfile.ZipFile(Path(__file__).with_name("saved") / "stopped-runs-v2.zip") as archive:
        archive.extractall(tmp_path)
    result = train(tmp_path / name, tmp_path / f"run-{name}", epochs=6, verbose=True)
    assert "after epoch 3" in capsys.readouterr().out and result.samples == 90
    assert json.loads((result.folder / "run.json").read_text())["choices"]["Backbone"].startswith(("mlp", "embedding"))


def test_a_run_of_format_2_keeps_the_rows_that_a_split_column_now_sets_aside(tmp_path):
    data = blobs(60)
    frame = pd.DataFrame({"x": data.x[:, 0], "split": ["train", "test"] * 30, "label": data.y})
    frame.to_csv(tmp_path / "t.csv", index=False)
    samples = opening.read_labelled(tmp_path / "t.csv", Options().hints(format_version=2), [])[0]
    identity = checked("", samples, None, (), Options(epochs=1), Console(False)).identity
    (tmp_path / "run/checkpoint").mkdir(parents=True)
    (tmp_path / "run/checkpoint/run.json").write_text(json.dumps({"format_version": 2, "identity": identity}))
    assert train(tmp_path / "t.csv", tmp_path / "run", epochs=1).samples == 60
