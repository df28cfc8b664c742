import keras
import numpy as np
import pandas as pd
import pytest
from helpers import accuracy, blobs, f1, fit, flagged, make_teacher
from keras import callbacks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_jump as kj

DATA = blobs()


def test_selection_monitor_writes_what_the_table_holds(tmp_path):
    teacher, trusted = make_teacher(class_names=["a", "b", "c"]), []
    record = callbacks.LambdaCallback(on_epoch_end=lambda *_: trusted.append(teacher.selected))
    monitor = kj.callbacks.SelectionMonitor(tmp_path, true_labels=DATA.truth)
    history = fit(teacher, DATA.x, DATA.y, epochs=3, callbacks=[record, monitor]).history
    events, (before, last) = EventAccumulator(str(tmp_path), {"histograms": 0}).Reload(), trusted[-2:]
    expected = {
        "loss/classifier": history["class_loss"][-1],
        "loss/hadamard": history["code_loss"][-1],
        "selection/trusted": last.sum(),
        "trusted_by_class/b": last[DATA.y == 1].sum(),
        "selection/iou": (last & before).sum() / (last | before).sum(),
        "selection/precision": (~DATA.wrong[last]).mean(),
        "selection/recall": last[~DATA.wrong].mean(),
    }
    assert {tag: events.Scalars(tag)[-1].value for tag in expected} == pytest.approx(expected)
    assert [sum(event.histogram_value.bucket) for event in events.Histograms("log10_variance")] == [600] * 3


def test_stock_callbacks(tmp_path):
    teacher = make_teacher()
    stock = [
        callbacks.LearningRateScheduler(lambda epoch: 0.02 / (1 + epoch)),
        callbacks.CSVLogger(tmp_path / "log.csv"),
        callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"),
        callbacks.TerminateOnNaN(),
        callbacks.ReduceLROnPlateau(),
        *([callbacks.TensorBoard(tmp_path, histogram_freq=1)] if keras.backend.backend() == "tensorflow" else []),
    ]
    history = fit(teacher, DATA.x, DATA.y, epochs=4, callbacks=stock, validation_data=(DATA.x, DATA.truth)).history
    assert history["learning_rate"] == pytest.approx([0.02, 0.01, 0.02 / 3, 0.005])
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 5
    second = keras.saving.load_model(tmp_path / "2.keras")
    assert second.evaluate(DATA.x, DATA.truth, verbose=0)[0] == pytest.approx(history["val_loss"][1])


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("monitor", ["val_loss", "val_accuracy", "loss"])
def test_a_thousand_epochs_with_early_stopping_select(preset, monitor):
    teacher = make_teacher(preset=preset)
    stopping = callbacks.EarlyStopping(monitor, patience=3, min_delta=0.01, restore_best_weights=True)
    history = fit(teacher, DATA.x, DATA.y, epochs=1000, validation_split=0.2, callbacks=[stopping]).history
    assert len(history["loss"]) < 80 and teacher.selected.mean() < 0.9
    assert f1(flagged(teacher), DATA.wrong[:480]) > 0.9 and accuracy(teacher, DATA.x, DATA.truth) > 0.97


def test_a_nan_loss_spares_the_table_and_the_checkpoint(tmp_path):
    class Poison(callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 3:
                self.report = self.model.label_report()
                self.model._network.head.bias.assign(np.full(3, np.nan))

    teacher, poison = make_teacher(), Poison()
    with pytest.raises(FloatingPointError, match="epoch 4"):
        fit(teacher, DATA.x, DATA.y, callbacks=[poison, callbacks.ModelCheckpoint(tmp_path / "last.keras")])
    assert teacher.label_report().equals(poison.report)
    assert accuracy(keras.saving.load_model(tmp_path / "last.keras"), DATA.x, DATA.truth) > 0.95


def test_the_best_checkpoint_is_from_selection_unless_the_user_set_a_bar(tmp_path):
    free = callbacks.ModelCheckpoint(tmp_path / "free.keras", save_best_only=True)
    barred = callbacks.ModelCheckpoint(tmp_path / "barred.keras", save_best_only=True, initial_value_threshold=0.01)
    fit(make_teacher(warmup_epochs=3), DATA.x, DATA.y, epochs=6, validation_split=0.3, callbacks=[free, barred])
    assert keras.saving.load_model(tmp_path / "free.keras").selected.mean() < 0.9
    assert not (tmp_path / "barred.keras").exists()


def test_noisy_validation_labels_do_not_stop_a_run_that_is_improving():
    data, stopping = blobs(noise=0.5), callbacks.EarlyStopping(patience=2)
    teacher = make_teacher(warmup_epochs=2, optimizer=keras.optimizers.Adam(0.003))
    history = fit(teacher, data.x, data.y, epochs=10, validation_split=0.3, callbacks=[stopping]).history
    assert len(history["loss"]) == 10 and np.argmin(history["val_loss"]) < 6 and stopping.monitor == "val_loss"
    chances = teacher.predict(data.x[420:], verbose=0)[range(180), data.y[420:]]
    assert history["val_bounded_loss"][-1] == pytest.approx(1 - chances.mean(), abs=1e-5)
    watched = []
    watch = callbacks.LambdaCallback(on_epoch_end=lambda *_: watched.append(stopping.monitor))
    fit(teacher, data.x, data.y, epochs=2, validation_data=(data.x, data.truth), callbacks=[stopping, watch])
    assert watched == ["val_loss"] * 2


def test_every_epoch_logs_the_same_names(tmp_path):
    data = blobs(noise=0.5)

    def run(epochs, *more):
        teacher = make_teacher(warmup_epochs=2)
        return pd.DataFrame(fit(teacher, data.x, data.y, epochs=epochs, validation_split=0.3, callbacks=more).history)

    history = run(4, callbacks.EarlyStopping(patience=9), callbacks.CSVLogger(tmp_path / "log.csv"))
    np.testing.assert_allclose(pd.read_csv(tmp_path / "log.csv")["val_bounded_loss"], history["val_bounded_loss"])
    run(2, kj.callbacks.Resume(tmp_path))
    resumed = run(4, kj.callbacks.Resume(tmp_path), callbacks.EarlyStopping(patience=9))
    assert list(resumed["val_bounded_loss"].isna()) == [True, True, False, False]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_swapping_in_the_optimizers_average_leaves_training_alone(preset, tmp_path):
    def run(*more):
        keras.utils.set_random_seed(0)
        optimizer, live = keras.optimizers.SGD(0.1, use_ema=True, ema_momentum=0.9), []
        teacher = make_teacher(preset=preset, optimizer=optimizer, warmup_epochs=2)
        record = callbacks.LambdaCallback(on_epoch_begin=lambda *_: live.append(teacher.backbone.get_weights()[0]))
        fit(teacher, DATA.x, DATA.y, epochs=4, validation_split=0.2, callbacks=[*more, record])
        return np.array([*live, teacher.backbone.get_weights()[0]])

    swapped = run(callbacks.SwapEMAWeights(swap_on_epoch=True), callbacks.ModelCheckpoint(tmp_path / "last.keras"))
    np.testing.assert_allclose(swapped, run(), atol=1e-4)
    saved = keras.saving.load_model(tmp_path / "last.keras")
    np.testing.assert_allclose(saved.backbone.get_weights()[0], swapped[-1], atol=1e-5)
