"""The presets beside plain training, on real data. Run with `-m slow -s` to see the figures."""

import dataclasses
import importlib.util
import re
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from sklearn.metrics import f1_score

import keras_jump as kj
from keras_jump.experiments import methods
from keras_jump.experiments.bench import bench
from keras_jump.experiments.datasets import Task, make_task
from keras_jump.experiments.runs import Run

pytestmark = pytest.mark.slow
OPTIMIZERS = {"adam": keras.optimizers.Adam, "sgd": lambda: keras.optimizers.SGD(0.05, momentum=0.9)}


@pytest.fixture(scope="module")
def fashion(fashion_files, tmp_path_factory):
    arrays = {}
    for split, prefix in (("train", "train"), ("test", "t10k")):
        images, labels = (fashion_files[f"{prefix}-{name}-ubyte.gz"] for name in ("images-idx3", "labels-idx1"))
        arrays[f"x_{split}"] = np.frombuffer(images, "uint8", offset=16).reshape(-1, 28, 28, 1) / np.float32(255)
        arrays[f"y_{split}"] = np.frombuffer(labels, "uint8", offset=8)
    np.savez(path := tmp_path_factory.mktemp("data") / "fashion_mnist.npz", **arrays)
    return str(path)


@pytest.mark.parametrize(
    ("noise", "expected"), [("sym:0.2", 85.8), ("sym:0.5", 84.2), ("pairflip:0.45", 83.2), ("instance:0.4", 84.6)]
)
def test_paper_preset_matches_a_pytorch_implementation(fashion, tmp_path, noise, expected):
    results = bench(fashion, [noise], ["jump-paper"], tmp_path, head_width=128, limit=20_000, seeds=3)
    print(f"\npaper {noise}: {results['accuracy'].mean():.2%}")
    assert 100 * results["accuracy"].mean() == pytest.approx(expected, abs=1)


def two_garments(fashion, seed):
    """Pullovers and coats, three to one."""
    task = make_task(fashion, "none", seed)
    rows = np.r_[np.flatnonzero(task.truth == 2)[:1500], np.flatnonzero(task.truth == 4)[:500]]
    tests = np.r_[np.flatnonzero(task.y_test == 2), np.flatnonzero(task.y_test == 4)[:333]]
    truth, y_test = (task.truth[rows] == 4).astype(int), (task.y_test[tests] == 4).astype(int)
    return Task(task.x[rows], kj.noise.symmetric(truth, 0.4, seed=seed), truth, task.x_test[tests], y_test, 2)


def rare_class(fashion, seed):
    """200 T-shirts, 200 pullovers and two bags, with noise between the first two."""
    task, sizes = make_task(fashion, "none", seed), {0: (200, 1000), 2: (200, 1000), 8: (2, 10)}
    rng = np.random.default_rng(seed)
    rows = np.concatenate([rng.choice(np.flatnonzero(task.truth == c), n, False) for c, (n, _) in sizes.items()])
    tests = np.concatenate([np.flatnonzero(task.y_test == c)[:n] for c, (_, n) in sizes.items()])
    truth, y_test = (np.searchsorted(list(sizes), y) for y in (task.truth[rows], task.y_test[tests]))
    labels = kj.noise.asymmetric(truth, 0.2, {0: 1, 1: 0}, seed=seed)
    return Task(task.x[rows], labels, truth, task.x_test[tests], y_test, 3)


def source_lines(_, seed):
    """Lines of Python's standard library as token numbers, labelled by their module."""
    modules = ("argparse", "tarfile", "turtle", "_pydecimal")
    texts = [Path(importlib.util.find_spec(name).origin).read_text("utf-8").lower().splitlines() for name in modules]
    lines = [
        (words, c) for c, text in enumerate(texts) for line in text if len(words := re.findall("[a-z]+", line)) > 3
    ]
    numbers, x = {}, np.zeros((len(lines), 12), "int32")
    for row, (words, _) in enumerate(lines):
        x[row, : len(words)] = [numbers.setdefault(word, 1 + len(numbers) % 3999) for word in words[:12]]
    truth, order = np.array([c for _, c in lines]), np.random.default_rng(seed).permutation(len(lines))
    tests, rows = order[:1500], order[1500:]
    return Task(x[rows], kj.noise.symmetric(truth[rows], 0.4, seed=seed), truth[rows], x[tests], truth[tests], 4)


def digits(noise="sym:0.4", limit=None, **changes):
    return lambda _, seed: dataclasses.replace(make_task("digits", noise, seed, limit), **changes)


def mlp(task):
    return [kj.backbones.mlp(task.x.shape[1:])]


@dataclasses.dataclass
class Case:
    task: object
    seeds: int = 10
    epochs: int = 30
    optimizer: str = "adam"
    body: object = mlp
    sigmoid: bool = False


CASES = {
    "small table": Case(lambda _, seed: make_task("wine", "sym:0.3", seed)),
    "two classes": Case(lambda _, seed: make_task("breast_cancer", "sym:0.4", seed)),
    "3:1, one sigmoid unit": Case(two_garments, seeds=3, sigmoid=True),
    "200/200/2": Case(rare_class),
    "a class with no samples": Case(digits(num_classes=11), seeds=3),
    "100 rows": Case(digits("sym:0.3", limit=100)),
    "5 epochs": Case(digits(), epochs=5),
    "200 epochs": Case(digits(), seeds=3, epochs=200),
    "SGD": Case(digits(), seeds=3, optimizer="sgd"),
    "text": Case(
        source_lines,
        seeds=3,
        body=lambda _: [layers.Embedding(4000, 32, mask_zero=True), layers.GlobalAveragePooling1D()],
    ),
}


@pytest.mark.parametrize(
    ("noise", "limit", "seed"), [("pairflip:0.45", 2000, 3), ("asym:0.4", 6000, 3), ("instance:0.4", 6000, 0)]
)
def test_pairs_are_found_in_a_few_thousand_samples(fashion, noise, limit, seed):
    """Unnoticed, these cost ten points or more. Corrected from the first epoch's evidence, the first costs forty."""
    task = make_task(fashion, noise, seed, limit)
    keras.utils.set_random_seed(seed)
    teacher, report = methods.train(Run.resolve("jump", noise, seed, fashion, limit=limit, head_width=128), task, [])
    assert f1_score(task.wrong, report.sort_values("id")["is_label_issue"]) > 0.8
    assert (teacher.predict(task.x_test, verbose=0).argmax(1) == task.y_test).mean() > 0.77


def accuracy(case, task, method):
    head = layers.Dense(1, "sigmoid") if case.sigmoid else layers.Dense(task.num_classes, "softmax")
    model = keras.Sequential([*case.body(task), head])
    if method != "plain":
        model = kj.JumpTeacher.from_classifier(model, preset=method, head_width=128)
    model.compile(
        OPTIMIZERS[case.optimizer](), "binary_crossentropy" if case.sigmoid else "sparse_categorical_crossentropy"
    )
    model.fit(task.x, task.labels, epochs=case.epochs, verbose=0)
    p = model.predict(task.x_test, batch_size=len(task.x_test), verbose=0)
    return 100 * ((p.argmax(1) if p.shape[1] > 1 else p[:, 0] > 0.5) == task.y_test).mean()


@pytest.mark.parametrize("name", CASES)
def test_each_preset_carries_over(fashion, name):
    case, scores = CASES[name], {"plain": [], "paper": [], "default": [], "semi": []}
    for seed in range(case.seeds):
        task = case.task(fashion, seed)
        for method, values in scores.items():
            keras.backend.clear_session()
            keras.utils.set_random_seed(seed)
            values.append(accuracy(case, task, method))
    means = {method: np.mean(values) for method, values in scores.items()}
    print(f"\n{name}:", *(f"{method} {mean:.1f}" for method, mean in means.items()))
    assert means["default"] >= max(means["plain"], means["paper"]) - 0.5
    assert means["semi"] >= means["default"] - 1.5
