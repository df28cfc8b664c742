"""Data sets, recipes, studies and timings."""

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, tensorflow_only
from PIL import Image

from keras_jump.experiments import bench, measuring, methods
from keras_jump.experiments.datasets import make_task
from keras_jump.experiments.recipes import RECIPES, SHORT_RUNS
from keras_jump.experiments.runs import Run
from keras_jump.experiments.speed import speed
from keras_jump.experiments.studies import STUDIES, study
from keras_jump.workflow.reading import catalogue


def test_tfds_keeps_each_image_with_its_label(tfds_fashion, fashion_files):
    images = np.frombuffer(fashion_files["train-images-idx3-ubyte.gz"], "uint8", 400 * 784, 16).reshape(400, -1)
    label_of = dict(zip(map(bytes, images), fashion_files["train-labels-idx1-ubyte.gz"][8:], strict=False))
    task = make_task("fashion_mnist", "asym:0.4", 0, limit=300)
    assert [label_of[image.tobytes()] for image in task.x] == list(task.truth) and len(task.x_test) == 400
    assert set(task.truth[task.wrong]) == {2, 3, 4, 7, 9}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("glue/sst2", "which of .* is the input"),
        ("controlled_noisy_web_labels", "no split named train"),
        ("speech_commands", "audio is not an image"),
        ("smartwatch_gestures", "features is not an image"),
        ("higgs", "one class label"),
    ],
)
def test_tfds_sets_that_cannot_work_are_refused_before_the_download(monkeypatch, name, cause):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", lambda *_, **__: pytest.fail("downloaded"))
    with pytest.raises(ValueError, match=cause):
        catalogue.load(name)


def test_many_tfds_images_go_to_disk_in_batches(tfds_fashion, monkeypatch):
    whole = catalogue.load("fashion_mnist")[0].x
    monkeypatch.setattr(catalogue, "IN_MEMORY_BYTES", 1000)
    monkeypatch.setattr(catalogue, "BATCH_BYTES", 784 * 7)
    mapped = catalogue.load("fashion_mnist")[0].x
    assert isinstance(mapped, np.memmap) and np.array_equal(mapped, whole)
    with pytest.raises(OSError, match=r"GB once decoded.*TMPDIR"):
        catalogue._room_for((10**10, 256, 256, 3), "uint8")


def test_a_manual_download_says_what_to_put_where(monkeypatch):
    tfds = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setattr(tfds.core.DatasetBuilder, "download_and_prepare", lambda *_, **__: open("/no/such/file"))  # noqa: PTH123, SIM115
    with pytest.raises(OSError, match=r"(?s)put in .*downloads/manual.*CIFAR-10_human_annotations\.csv"):
        make_task("cifar10_n", "worse_label", 0)


def test_human_labels_in_another_order_are_refused(tmp_path):
    data = blobs()
    arrays = {"x_train": data.x, "y_train": data.truth, "x_test": data.x, "y_test": data.truth}
    np.savez(path := str(tmp_path / "d.npz"), **arrays, crowd=data.y, moved=np.roll(data.y, 1))
    assert list(make_task(path, "crowd", 0, limit=50).labels) == list(data.y[:50])
    with pytest.raises(ValueError, match="another order"):
        make_task(path, "moved", 0, limit=50)


def test_validation_rows_are_neither_trained_on_nor_from_the_test_set(tmp_path):
    data = blobs()
    arrays = {"x_train": data.x, "y_train": data.truth, "x_test": -data.x, "y_test": data.truth, "crowd": data.y}
    np.savez(path := str(tmp_path / "d.npz"), **arrays)
    task = make_task(path, "crowd", 0, validate=True)
    assert np.array_equal(np.r_[task.x, task.x_test], data.x) and len(task.x_test) == 150
    assert np.array_equal(task.labels, data.y[:450]) and np.array_equal(task.y_test, data.truth[450:])


# Text files, and images with their class as their shade.
TREES = {
    "clothing1m": {
        "label/noisy_train_key_list.txt": "images/0/b.jpg\nimages/0/a.jpg\n",
        "label/noisy_label_kv.txt": "images/0/a.jpg 1\nimages/0/b.jpg 0\nimages/0/c.jpg 0\n",
        "label/clean_test_key_list.txt": "images/0/c.jpg\r\n",
        "label/clean_label_kv.txt": "images/0/c.jpg 1\r\n",
        **{"0/a.jpg": 1, "0/b.jpg": 0, "0/c.jpg": 1},
    },
    "food101n": {
        "Food-101N_release/meta/classes.txt": "class_name\npie\nbun\n",
        "Food-101N_release/meta/imagelist.tsv": "class_name/key\nbun/a.jpg\npie/b.jpg\n",
        "food-101/meta/test.txt": "pie/7\n",
        **{"Food-101N_release/images/bun/a.jpg": 0, "Food-101N_release/images/pie/b.jpg": 1},
        "food-101/images/pie/7.jpg": 1,
    },
    "webvision": {
        "info/train_filelist_google.txt": "google/q1/a.jpg 0\ngoogle/q2/b.jpg 1\ngoogle/q9/c.jpg 50\n",
        "info/val_filelist.txt": "v1.jpg 1\nv2.jpg 70\n",
        **{"google/q1/a.jpg": 0, "google/q2/b.jpg": 1, "val_images_256/v1.jpg": 1},
        **{"imagenet/val/n02/y.JPEG": 1, "imagenet/val/n01/x.JPEG": 0},
    },
    "animal10n": {
        "training/0_img_1.jpg": 0,
        "training/1_img_2.jpg": 1,
        "testing/1_img_3.jpg": 1,
        "testing/.DS_Store": "",
    },
}


@pytest.mark.parametrize("name", TREES)
def test_official_folder_layouts(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=f"is missing. .* --dataset {name}:FOLDER"):
        make_task(f"{name}:{tmp_path}", "none", 0)
    for path, content in TREES[name].items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (tmp_path / path).write_text(content)
        else:
            Image.new("L", (90, 70), 200 * content).save(tmp_path / path)
    task = make_task(f"{name}:{tmp_path}", "none", 0)
    assert (list(task.labels), list(task.y_test), task.truth) == ([0, 1], [1], None)
    for x, y in filter(None, [(task.x, task.labels), (task.x_test, task.y_test), task.second_test]):
        assert list(x[:][:, 0, 0, 0] // 190) == list(y)
    assert (task.second_test is not None) == (name == "webvision")
    if name == "animal10n":
        run = Run.resolve("jump-paper", "none", 0, f"{name}:{tmp_path}", backbone="mlp", epochs=3)
        measures = measuring.carry_out(run, tmp_path, tmp_path)
        rates = pd.read_csv(tmp_path / "history.csv")["seconds"]
        assert measures["samples"] == 2 and measures["wrong"] is None and len(rates) == 3


def test_a_named_set_gets_the_papers_recipe_and_its_published_figure():
    run = Run.resolve("jump-paper", "sym:0.5", 0, "cifar10")
    assert (run.backbone, run.epochs, run.augment, run.published) == (
        "preact-resnet18",
        200,
        "blended",
        pytest.approx(0.9211),
    )
    assert [run.paper.rate_at(progress) for progress in (0, 0.5, 1)] == pytest.approx([0.2, 0.10025, 5e-4])
    assert Run.resolve("jump-paper", "sym:0.5", 0, "cifar10", epochs=20).published is None
    assert Run.resolve("jump-paper", "sym:0.5", 0, "data/cifar10.npz").backbone == "mlp"
    assert Run.resolve("jump-paper", "sym:0.8", 0, "cifar100.npz", recipe="cifar100").published == pytest.approx(0.4081)
    rival = Run.resolve("j-dividemix:alpha=2", "sym:0.5", 0, "cifar100")
    assert (rival.epochs, rival.options) == (300, {"warmup": 0.1, "unlabelled_weight": 150, "alpha": 2})
    short = Run.resolve("j-dividemix:warmup=0.5", "sym:0.5", 0, "cifar10", recipe="short")
    assert (short.epochs, short.options, short.published) == (30, {"warmup": 0.5, "drops": (0.8,)}, None)
    assert Run.resolve("jump", "sym:0.5", 0, "cifar10", recipe="short").optimizer == "adam"
    for changes in (SHORT_RUNS, *(recipe.baselines for recipe in RECIPES.values())):
        for name, options in changes.items():
            assert set(options) <= {"epochs", "backbone", *methods.BASELINES[name][0].option_names()}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": ["jmup"]}, "Unknown method 'jmup'"),
        ({"methods": ["jump:temprature=1"]}, "no option 'temprature'"),
        ({"noises": ["sym:0.2", "sym:40"]}, "0.4 for 40%"),
        ({"backbone": "resnet5"}, "no backbone named"),
        ({"dataset": "clothing1m"}, "manual download"),
    ],
)
def test_mistakes_show_before_any_run(tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        bench.bench(**{"dataset": "wine", "noises": None, "methods": ["jump"], "out": tmp_path, **settings})
    assert not list(tmp_path.iterdir())


@pytest.fixture
def in_this_process(monkeypatch):
    def carry_out(run, folder, board):
        folder.mkdir(parents=True)
        return measuring.carry_out(run, folder, board)

    monkeypatch.setattr(bench, "in_own_process", carry_out)


def test_a_study_gives_a_table_and_a_plot(tmp_path, in_this_process):
    table = study("disagreement", tmp_path, dataset="digits", noises=["sym:0.5"], epochs=8).set_index("variant")
    assert list(table.index) == ["self", "cross", "jump"] and table["iou"].between(0.6, 0.999).all()
    assert (table["precision"] > 0.75).all() and Image.open(tmp_path / "disagreement.png").width > 800
    for chosen in STUDIES.values():
        for method in chosen.variants.values():
            methods.check(Run.resolve(method, "none", 0, "cifar10"))


@pytest.mark.slow
def test_speed_fixes_the_share_that_trains(tmp_path, in_this_process):
    table = speed(methods=["plain", "jump:trusted=0.25"], backbone="mlp", limit=1024, augment="none", out=tmp_path)
    folder = pd.read_csv(tmp_path / "results.csv")["folder"][1]
    last = pd.read_csv(tmp_path / folder / "history.csv").tail(4).mean(numeric_only=True)
    # Two batches train. The held samples fill one more each epoch, and all are scored once.
    assert last["selected"] == 256 and last["work"] == pytest.approx(0.25 + (0.125 + 0.25) / 3)
    assert set(pd.read_csv(tmp_path / "results.csv")["test_limit"]) == {500}
    assert table["last_epoch_images_per_second"][1] == pytest.approx(1024 / last["seconds"])


def test_a_stopped_run_goes_on_with_its_history(tmp_path, monkeypatch):
    run, tested = Run.resolve("jump", "sym:0.3", 0, "wine", epochs=6), []
    predicted_classes = measuring.predicted_classes

    def test_then_stop(model, x):
        tested.append(len(tested))
        if len(tested) == 4:
            raise KeyboardInterrupt
        return predicted_classes(model, x)

    monkeypatch.setattr(measuring, "CHECKPOINT_SECONDS", 0)
    whole = measuring.carry_out(run, tmp_path / "whole", tmp_path)
    monkeypatch.setattr(measuring, "predicted_classes", test_then_stop)
    with pytest.raises(KeyboardInterrupt):
        measuring.carry_out(run, tmp_path / "stopped", tmp_path)
    resumed = measuring.carry_out(run, tmp_path / "stopped", tmp_path)
    assert len(tested) == 7 and resumed["work"] == pytest.approx(whole["work"])
    assert (resumed["last_ten_accuracy"], resumed["noise_rate"]) == (whole["last_ten_accuracy"], whole["noise_rate"])


def test_a_run_in_its_own_process(tmp_path):
    results = bench.bench("wine", ["sym:0.3"], ["jump"], tmp_path, epochs=10, batch_size=16)
    assert results["accuracy"][0] > 0.85 and not results["peak_memory_mb"][0] < 100


def test_early_stopping_is_scored_with_the_weights_that_it_ends_on(tmp_path, monkeypatch):
    run, models, train = Run.resolve("plain-early-stopping", "sym:0.6", 0, "digits", batch_size=16), [], methods.train
    monkeypatch.setattr(methods, "train", lambda *arguments: models.extend(train(*arguments)) or models)
    measures, task = measuring.carry_out(run, tmp_path, tmp_path), make_task("digits", "sym:0.6", 0)
    assert measures["accuracy"] == (measuring.predicted_classes(models[0], task.x_test) == task.y_test).mean() > 0.75
    assert len(pd.read_csv(tmp_path / "history.csv")) < run.epochs


@tensorflow_only
@pytest.mark.slow
def test_a_table_is_measured_against_the_peer(tmp_path):
    pytest.importorskip("cleanlab")
    data, file = blobs(800), tmp_path / "t.csv"
    table = pd.DataFrame(data.x).add_prefix("x").assign(true_label=data.truth, noisy_label=data.y)
    table.assign(split=np.where(np.arange(800) < 600, "train", "test")).to_csv(file, index=False)
    options = {"label_column": "true_label", "epochs": 6}
    names = ["train", "jump", "plain-early-stopping", "usual", "cleanlab"]
    results = bench.bench(str(file), ["noisy_label"], names, tmp_path / "out", **options).set_index("method")
    assert (results["wrong"] == data.wrong[:600].mean()).all() and (results["accuracy"] > 0.9).all()
    assert (results["f1"][["train", "jump"]] > 0.95).all() and results["ap"]["cleanlab"] > 0.8
    again = bench.bench(str(file), ["noisy_label", "flip:0.2"], ["cleanlab"], tmp_path / "out", **options)
    assert again["seconds"][0] == pytest.approx(results["seconds"]["cleanlab"]) and again["wrong"][1] == pytest.approx(
        0.2, abs=0.05
    )
    for noises, names, more, message in [
        (["sym:0.2"], None, {}, "flip:RATE"),
        (None, ["ce"], {}, "does not run on a table"),
        (None, ["encoder"], {}, "needs a column of text"),
        (None, None, {"backbone": "mlp"}, "--backbone does not apply"),
    ]:
        with pytest.raises(ValueError, match=message):
            bench.bench(str(file), noises, names, tmp_path / "out", **options, **more)


@pytest.mark.slow
def test_averaged_weights_reach_every_kind_of_method_and_get_rows_of_their_own(tmp_path, in_this_process):
    chosen = {"methods": ["ce", "plain"], "out": tmp_path, "epochs": 2, "batch_size": 32}
    last, averaged = (bench.bench("wine", None, **chosen, average_weights=on)["log_loss"] for on in (None, True))
    assert (last != averaged).all() and len(pd.read_csv(tmp_path / "results.csv")) == 4
    assert Run.resolve("jump-paper", "none", 0, "wine", average_weights=True).options == {"average_momentum": 0.99}
    assert Run.resolve("j-co-teaching", "none", 0, "clothing1m:here").backbone == "resnet18"
