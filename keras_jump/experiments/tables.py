"""`bench` on a table or a file of texts: `train` and `fit`, beside plain training and cleanlab on the same features."""

import dataclasses
import functools
import itertools
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.model_selection import KFold

from keras_jump import backbones
from keras_jump.experiments import scores, stock, table_peers
from keras_jump.system.files import replacing, sole_use
from keras_jump.teacher import JumpTeacher
from keras_jump.workflow import fitting
from keras_jump.workflow.checking.dataset import Dataset, Split, checked
from keras_jump.workflow.console import Console
from keras_jump.workflow.features.choosing import make_plan, stored_inputs
from keras_jump.workflow.options import Options
from keras_jump.workflow.predicting import classified, load_model
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.names import as_text, find
from keras_jump.workflow.reading.opening import read_rows
from keras_jump.workflow.reading.samples import Samples
from keras_jump.workflow.reading.table import Table, column_named
from keras_jump.workflow.review import spot_check
from keras_jump.workflow.run_folder import RunFolder
from keras_jump.workflow.training import train_on

USUAL_METHODS, USUAL_NOISES = ("train", "cleanlab"), ("none", "flip:0.1")
TEST_SHARE = 0.25
Outcome = tuple[np.ndarray, pd.DataFrame | None]  # The test rows' probabilities, and the label report.


@dataclasses.dataclass(frozen=True)
class Case:
    """A file's rows with one kind of noise."""

    data: Dataset
    test: Samples
    truth: np.ndarray
    options: Options

    def numbers(self, labels: np.ndarray) -> np.ndarray:
        return pd.Index(self.data.class_names).get_indexer(pd.Index(labels))

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return self.numbers(self.data.samples.labels)

    @functools.cached_property
    def features(self) -> tuple[Any, Any]:
        """What `train` gives a single network: scaled numbers, one-hot categories and TF-IDF."""
        plan = make_plan(self.data.samples, dataclasses.replace(self.options, backbone="mlp"), quiet := Console(False))
        return plan.features(self.data.samples, quiet), plan.features(self.test, quiet)

    @property
    def fitting(self) -> dict[str, Any]:
        size = self.options.batch_size or fitting.batch_size_for(len(self.labels))
        return {"batch_size": size, "epochs": self.options.epochs or 30, "verbose": 0}


def _case(path: Path, noise: str, seed: int, label_column: str | None, limit: int | None, **options: Any) -> Case:
    """A column named `split` says which rows are `test`. Any other whose name ends in `label` is not a feature."""
    samples = read_rows(path, Hints(label_column))
    if not isinstance(samples.content, Table):
        raise ValueError(f"{path} lists images, and `bench` takes those as an .npz. Use `keras-jump train` for it.")
    cells, truth, rng = samples.content.cells, samples.labels, np.random.default_rng([seed, len(samples)])
    kind, _, rate = noise.partition(":")
    unused = [name for name in cells if name.casefold() == "split" or name.casefold().endswith("label")]
    if kind == "flip" and rate.replace(".", "", 1).isdigit():
        numbers, names = pd.factorize(truth)
        moved = (numbers + rng.integers(1, len(names), len(truth))) % len(names)
        labels = np.where(rng.random(len(truth)) < float(rate), names[moved], truth)
    elif noise == "none":
        labels = truth
    elif find(noise, cells.columns) is None:
        raise ValueError(f"Unknown noise {noise!r}. For a table, use none, flip:RATE, or a column of other labels.")
    else:
        unused.append(column := column_named(noise, cells, path))
        labels = as_text(cells[column]).to_numpy(object)
    split = find("split", cells.columns)
    is_test = (
        (as_text(cells[split]).str.casefold() == "test").to_numpy() if split else rng.random(len(truth)) < TEST_SHARE
    )
    if is_test.all() or not is_test.any():
        raise ValueError(f"{path} needs rows to train on, and rows that have `test` in the column `split`.")
    whole = dataclasses.replace(samples, content=Table(cells.drop(columns=list(set(unused)))))
    chosen = Options(seed=seed, **options)
    training = dataclasses.replace(whole, labels=labels).where(~is_test & (np.cumsum(~is_test) <= (limit or np.inf)))
    data = checked(path.name, training, whole.where(is_test), (), chosen, Console(False))
    assert data.test is not None
    return Case(dataclasses.replace(data, testing=None), data.test, truth[data.samples.ids], chosen)


def _train(case: Case, **options: Any) -> Outcome:
    with tempfile.TemporaryDirectory() as out:
        chosen = dataclasses.replace(case.options, **options)
        result = train_on(case.data, folder := RunFolder(out), chosen, Console(False), False)
        report = result.label_report()
        report.attrs["held_out_accuracy"] = result.held_out_accuracy
        inputs = stored_inputs(folder.record()["inputs"])
        probabilities = classified(load_model(out), inputs, case.test, Console(False), in_full=True)[2]
    return probabilities, report.assign(id=np.searchsorted(case.data.samples.ids, report["id"]))


def _reviewed(case: Case, count: int) -> Outcome:
    """`train`, once a reviewer who is always right has decided so many of the spot check. The report is of the rest."""
    samples = case.data.samples
    turns = spot_check.order(pd.Series(samples.fingerprints), case.options.seed)
    decided = turns.between(0, count - 1).to_numpy()
    samples = dataclasses.replace(samples, labels=np.where(decided, case.truth, samples.labels))
    data = dataclasses.replace(case.data, training=Split(samples, decided))
    probabilities, report = _train(dataclasses.replace(case, data=data))
    assert report is not None
    return probabilities, report[~decided[report["id"]]]


def _jump(case: Case) -> Outcome:
    x, x_test = case.features
    teacher = JumpTeacher(backbones.mlp(x.shape[1:]), len(case.data.class_names))
    teacher.compile("adam")
    teacher.fit(x, case.labels, callbacks=[fitting.Patience()], **case.fitting)
    return teacher.predict(_dense(x_test), batch_size=512, verbose=0), teacher.label_report()


def _plain_early_stopping(case: Case) -> Outcome:
    """The same network with averaged weights, from the epoch with the least loss on a tenth of the labels."""
    x, x_test = map(_dense, case.features)
    head = keras.layers.Dense(len(case.data.class_names), "softmax")
    model, order = keras.Sequential([backbones.mlp(x.shape[1:]), head]), np.random.permutation(len(x))
    model.compile(keras.optimizers.Adam(use_ema=True), "sparse_categorical_crossentropy")
    stopping = keras.callbacks.EarlyStopping(patience=fitting.PATIENCE, restore_best_weights=True)
    callbacks = [keras.callbacks.SwapEMAWeights(swap_on_epoch=True), stopping]
    model.fit(x[order], case.labels[order], validation_split=0.1, callbacks=callbacks, **case.fitting)
    return model.predict(x_test, batch_size=512, verbose=0), None


def _peer(case: Case, name: str = "usual", cleaned: bool = False) -> Outcome:
    """A model of `table_peers`. If `cleaned`, it is fitted without the rows that cleanlab flags in five folds."""
    x, x_test, make = table_peers.PEERS[name](case.data.samples, case.test, case.options)
    labels, size = case.labels, len(case.data.class_names)

    def predicted(rows: np.ndarray, new: Any) -> np.ndarray:
        probabilities = np.zeros((new.shape[0], size))
        probabilities[:, np.unique(labels[rows])] = make().fit(x[rows], labels[rows]).predict_proba(new)
        return probabilities

    if not cleaned:
        return predicted(np.arange(len(labels)), x_test), None
    held_out = np.zeros((len(labels), size))
    for rows, held in KFold(5, shuffle=True, random_state=case.options.seed).split(labels):
        held_out[held] = predicted(rows, x[held])
    report = stock.cleanlab_report(labels, held_out)
    return predicted(np.sort(report["id"][~report["is_label_issue"]]), x_test), report


def _dense(x: Any) -> np.ndarray:
    return np.asarray(x.toarray() if scipy.sparse.issparse(x) else x)


METHODS: dict[str, Callable[[Case], Outcome]] = {
    "train": _train,
    "train-no-encoder": functools.partial(_train, backbone="ensemble"),
    **{f"train-reviewed-{count}": functools.partial(_reviewed, count=count) for count in (50, spot_check.SIZE)},
    "jump": _jump,
    "plain-early-stopping": _plain_early_stopping,
    "cleanlab": functools.partial(_peer, cleaned=True),
    **{name: functools.partial(_peer, name=name) for name in table_peers.PEERS},
}


def bench_table(
    dataset: str,
    noises: Sequence[str] | None,
    methods: Sequence[str] | None,
    out: Path,
    seeds: int,
    on_result: Callable[[dict[str, Any]], None] | None,
    *,
    label_column: str | None = None,
    limit: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    **others: Any,
) -> pd.DataFrame:
    """The runs' rows. They are added to `out/results.csv`, where those of other files may be too."""
    if unknown := [name for name in methods or () if name not in METHODS]:
        raise ValueError(f"{unknown[0]} does not run on a table. Choose from {', '.join(METHODS)}.")
    if given := [name for name, value in others.items() if value is not None]:
        raise ValueError(f"--{given[0].replace('_', '-')} does not apply to a table. Leave it out.")
    stock.check_installed(methods or USUAL_METHODS)
    path, rows = out / "results.csv", []
    settings = {
        "dataset": Path(dataset).name,
        "limit": limit or 0,
        "epochs": epochs or 0,
        "batch_size": batch_size or 0,
    }
    with sole_use(out), warnings.catch_warnings(action="ignore"):
        for seed, noise in itertools.product(range(seeds), noises or USUAL_NOISES):
            case = _case(Path(dataset), noise, seed, label_column, limit, epochs=epochs, batch_size=batch_size)
            for method in methods or USUAL_METHODS:
                key = {"method": method, "noise": noise, "seed": seed, **settings}
                recorded = pd.read_csv(path, dtype={"noise": str}).to_dict("records") if path.exists() else []
                if (row := next((row for row in recorded if key.items() <= row.items()), None)) is None:
                    row = key | _measured(METHODS[method], case)
                    with replacing(path) as partial:
                        pd.DataFrame([*recorded, row]).to_csv(partial, index=False)
                rows.append({str(name): value for name, value in row.items() if name != "error"})
                if on_result:
                    on_result(rows[-1])
    return pd.DataFrame(rows)


def _measured(method: Callable[[Case], Outcome], case: Case) -> dict[str, Any]:
    keras.backend.clear_session()
    keras.utils.set_random_seed(case.options.seed)
    start, wrong = time.perf_counter(), case.data.samples.labels != case.truth
    probabilities, report = method(case)
    measures = {"seconds": time.perf_counter() - start, "wrong": wrong.mean()}
    measures |= scores.of_predictions(probabilities, case.numbers(case.test.labels))
    return measures if report is None else measures | scores.of_report(report, wrong) | report.attrs
