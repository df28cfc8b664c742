"""What a run on a GPU depends on, as far as a CPU can show it."""

import time
import tracemalloc

import keras
import numpy as np
import pytest
from helpers import accuracy, blobs, fit, make_teacher, spy_on_steps, tensorflow_only

import keras_jump as kj
from keras_jump import backend
from keras_jump.experiments.datasets import make_task
from keras_jump.experiments.device_check import check_device
from keras_jump.system import hardware

HOST_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc", "Where", "Unique", "LookupTableFindV2"}


@tensorflow_only
@pytest.mark.parametrize("preset", ["default", "semi"])
@pytest.mark.slow
def test_the_whole_step_compiles_once_and_needs_no_host(tf, monkeypatch, preset):
    graphs = {"train_step": [], "_score_step": []}

    def tracing(step, seen):
        return lambda self, batch: seen.append(tf.compat.v1.get_default_graph()) or step(self, batch)

    for name, seen in graphs.items():
        monkeypatch.setattr(kj.JumpTeacher, name, tracing(getattr(kj.JumpTeacher, name), seen))
    task = make_task("random", "sym:0.5", 0, limit=300)
    with hardware.computing_in("bfloat16"):
        stack = [keras.layers.Conv2D(4, 4, 4), keras.layers.BatchNormalization(), keras.layers.ReLU()]
        teacher = kj.JumpTeacher(
            keras.Sequential(stack), 10, preset=preset, augment=True, warmup_epochs=1, head_width=16
        )
    teacher.compile(keras.optimizers.SGD(0.1, weight_decay=1e-3), jit_compile=True, steps_per_execution=2)
    history = fit(teacher, task.x, task.labels, epochs=4).history
    assert (
        teacher.jit_compile and len(set(history["trusted"])) > 2 and [len(seen) for seen in graphs.values()] == [1, 1]
    )
    assert not HOST_OPS & {op.type for seen in graphs.values() for op in seen[0].get_operations()}
    variables = teacher.variables + teacher.optimizer.variables + teacher.metrics_variables
    assert {variable.value.dtype.name for variable in variables} <= {"float32", "int64"}  # int32 stays on the host.


@pytest.mark.skipif(backend.NAME == "torch", reason="has no second way to compile")
@pytest.mark.slow
def test_the_device_check_compares_a_compiled_step_with_a_plain_one():
    compiled, plain = (float(part.split()[0]) for part in check_device("cpu:0")["Loss"].split(","))
    assert compiled == pytest.approx(plain, abs=1e-3) and compiled > 1
    if not backend.gpu_capability():
        with pytest.raises(ValueError, match="sees no GPU"):
            check_device()


@tensorflow_only
def test_fused_batch_normalization_trains_as_the_stock_layer_does():
    class Unfused(keras.layers.BatchNormalization):
        pass

    x, weights = np.random.default_rng(0).normal(3, 2, (16, 3, 3, 2)).astype("float32"), []
    for kind in (keras.layers.BatchNormalization, Unfused):
        keras.utils.set_random_seed(0)
        model = keras.Sequential(
            [keras.layers.Conv2D(4, 2, activation="tanh"), kind(momentum=0.5), keras.layers.ReLU()]
        )
        teacher = make_teacher(model=model, preset="paper", optimizer=keras.optimizers.SGD(0.5))
        fit(teacher, x, np.arange(16) % 3, epochs=2, batch_size=4)
        weights.append(model.get_weights())
        assert "call" not in vars(model.layers[1])
    for fused, stock in zip(*weights, strict=True):
        np.testing.assert_allclose(fused, stock, atol=1e-4)


def test_an_epoch_reads_nothing_back_from_the_device(monkeypatch):
    data, teacher, events = blobs(), make_teacher(), []
    spy_on_steps(teacher)
    run, read = teacher._steps.run, keras.ops.convert_to_numpy
    teacher._steps.run = lambda name, *rest, **more: events.append(name[0]) or run(name, *rest, **more)
    monkeypatch.setattr(keras.ops, "convert_to_numpy", lambda tensor: events.append("R") or read(tensor))
    monkeypatch.setattr(keras.callbacks.CallbackList, "on_train_batch_end", lambda *_: events.append("R"))
    fit(teacher, data.x, data.y, epochs=3)
    assert "".join(events).count("Rt") == 3 and accuracy(teacher, data.x, data.truth) > 0.9


def test_the_bytes_that_a_step_writes_and_replicas_exchange(monkeypatch):
    data, written, write = blobs(size=32), [], backend.write_rows

    def counting(variable, ids, rows):
        written.append(4 * (1 + np.prod(rows.shape[1:], dtype=int)))
        write(variable, ids, rows)

    monkeypatch.setattr(backend, "write_rows", counting)
    fit(make_teacher(1000), data.x, data.y, epochs=1)
    assert sum(written) == 16


@pytest.mark.slow
def test_a_million_streamed_samples_in_a_thousand_classes():
    centres = np.random.default_rng(0).standard_normal((1000, 32), "float32")
    truth = np.arange(1_000_000) % 1000
    labels = kj.noise.symmetric(truth, 0.3, seed=0)

    class Stream(keras.utils.PyDataset):
        num_batches = 1000

        def __getitem__(self, index):
            rows = slice(1000 * index, 1000 * (index + 1))
            return centres[truth[rows]] + 0.5 * np.random.default_rng(index).standard_normal((1000, 32), "f"), labels[
                rows
            ]

    teacher = make_teacher(1000, model=keras.Sequential([keras.Input((32,)), keras.layers.Dense(64)]))
    fit(teacher, Stream(), epochs=3)
    report, noise_rate = teacher.label_report(), teacher.noise_rate
    tracemalloc.start()
    start = time.perf_counter()
    teacher._preset._judge({**teacher.state.table.columns(), "id": np.arange(len(labels)), "label": labels})
    print(
        f"\njudging: {time.perf_counter() - start:.1f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} bytes a sample"
    )
    tracemalloc.stop()
    wrong = (labels != truth)[report["id"]]
    state = [*teacher.state.table.columns().values(), teacher.state.record.labels, teacher.state.record.checksums]
    per_sample, f1 = sum(array.nbytes for array in state) / 1e6, 2 * wrong[report["is_label_issue"]].sum()
    f1 /= wrong.sum() + report["is_label_issue"].sum()
    print(f"\n{per_sample} bytes a sample, F1 {f1:.4f}, peak {hardware.memory(peak=True) / 1e6:.0f} MB")
    assert per_sample == 88 and f1 > 0.99 and noise_rate == pytest.approx(0.3, abs=0.01)
