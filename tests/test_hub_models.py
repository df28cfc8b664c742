"""KerasHub's models. Most are small and have random weights, so that nothing is downloaded."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.special
from helpers import accuracy, f1, fit, flagged

import keras_jump as kj

pytestmark = pytest.mark.hub
TRUTH = np.arange(240) % 3
LABELS = kj.noise.symmetric(TRUTH, 0.2, seed=0)
COLOURS = np.array([(200, 40, 40), (40, 200, 40), (20, 20, 120)])
IMAGES = (COLOURS[TRUTH, None, None] + np.random.default_rng(0).integers(-20, 20, (240, 12, 20, 3))).astype("float32")


@pytest.fixture
def hub():
    return pytest.importorskip("keras_hub")


def trained(model, x, **options):
    teacher = kj.JumpTeacher.from_classifier(model, seed=0, head_width=16, **options)
    teacher.compile(keras.optimizers.Adam(0.01), metrics=["accuracy"])
    fit(teacher, x, LABELS, epochs=8, validation_data=(x, TRUTH))
    assert teacher.history.history["val_accuracy"][-1] > 0.95 and f1(flagged(teacher), LABELS != TRUTH) > 0.9
    return teacher


def assert_all_agree(teacher, model, x, tmp_path):
    """The teacher, the user's model and the classifier, before saving and after."""
    expected = scipy.special.softmax(model.predict(x, verbose=0) / 2, axis=1)
    for made in (teacher, teacher.classifier()):
        made.save(tmp_path / "saved.keras")
        for each in (made, keras.saving.load_model(tmp_path / "saved.keras")):
            np.testing.assert_allclose(each.predict(x, verbose=0), expected, atol=1e-5)


def image_classifier(hub):
    converter = hub.layers.ImageConverter(image_size=(8, 8), scale=1 / 127.5, offset=-1.0)
    backbone = hub.models.ViTBackbone((8, 8, 3), (4, 4), num_layers=1, num_heads=1, hidden_dim=16, mlp_dim=16)
    return hub.models.ViTImageClassifier(backbone, 3, hub.models.ViTImageClassifierPreprocessor(converter), dropout=0.2)


def test_an_image_classifier_takes_pixels(hub, tmp_path):
    model = image_classifier(hub)
    teacher = trained(model, IMAGES, augment="weak")
    assert_all_agree(teacher, model, IMAGES[:6], tmp_path)
    np.testing.assert_allclose(teacher.classifier()(IMAGES[:6, :9]), teacher.predict(IMAGES[:6, :9]), atol=1e-5)


def test_a_preprocessor_is_never_dropped(hub):
    teacher = kj.JumpTeacher(image_classifier(hub), 3)
    teacher.compile("adam")
    with pytest.raises(ValueError, match="has a `preprocessor`"):
        fit(teacher, IMAGES[:, :8, :8], LABELS)


def test_a_text_classifier_takes_strings(hub, tf, tmp_path):
    rng, topics, filler = np.random.default_rng(0), ["goal", "bank", "vote"], ["the", "a", "of"]
    texts = [" ".join([*rng.choice(filler, 2), *[topics[topic]] * 4]) for topic in TRUTH]
    tokenizer = hub.models.BertTokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *topics, *filler])
    backbone = hub.models.BertBackbone(11, num_layers=1, num_heads=1, hidden_dim=16, intermediate_dim=16)
    for weight in backbone.weights:  # As in a pretrained model, the words reach the class token from the start.
        if weight.name == "kernel":
            weight.assign(keras.initializers.GlorotUniform(0)(weight.shape))
    preprocessor = hub.models.BertTextClassifierPreprocessor(tokenizer, sequence_length=8)
    model = hub.models.BertTextClassifier(backbone, 3, preprocessor)
    teacher = trained(model, texts, warmup_epochs=4)
    assert_all_agree(teacher, model, texts[:6], tmp_path)
    dataset = kj.with_ids(tf.data.Dataset.from_tensor_slices((texts, LABELS))).batch(32)
    fit(teacher, dataset, epochs=2)
    pairs = (np.array(texts), np.array(["the"] * len(texts)))
    assert min(accuracy(teacher, x, TRUTH) for x in (dataset, preprocessor(texts))) > 0.95
    np.testing.assert_array_equal(teacher.predict(pairs).argmax(1), model.predict(pairs).argmax(1))
    assert list(teacher.label_report([texts[2], texts[1]], [0, 1])["is_label_issue"]) == [True, False]


def test_dinov2_keeps_the_positions_that_it_learned(hub, tmp_path):
    sizes = {"image_shape": (8, 8, 3), "position_embedding_shape": (20, 20, 3)}
    backbone = hub.models.DINOV2Backbone(4, num_layers=1, hidden_dim=16, num_heads=1, intermediate_dim=16, **sizes)
    pixels = keras.Input((8, 8, 3))
    tokens = backbone({"images": keras.layers.Rescaling(1 / 255)(pixels)})
    model = keras.Model(pixels, keras.layers.Dense(3)(keras.layers.GlobalAveragePooling1D()(tokens)))
    teacher = trained(model, IMAGES[:, :8, :8])
    learned = backbone.embeddings.interpolated_position_embeddings
    for made in (teacher, teacher.classifier()):
        made.save(tmp_path / "saved.keras")
        loaded = keras.saving.load_model(tmp_path / "saved.keras")
        np.testing.assert_array_equal(next(weight for weight in loaded.weights if weight.name == learned.name), learned)
    assert_all_agree(teacher, model, IMAGES[:6, :8, :8], tmp_path)


def test_a_frozen_backbone_is_still_frozen_when_loaded(hub, tmp_path):
    backbone = hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    backbone.trainable = False
    preprocessor = hub.models.ResNetImageClassifierPreprocessor(hub.layers.ImageConverter((8, 8), scale=1 / 255))
    teacher = kj.JumpTeacher.from_classifier(hub.models.ResNetImageClassifier(backbone, 3, preprocessor))
    teacher.compile("adam")
    fit(teacher, IMAGES, LABELS, epochs=1)
    teacher.save(tmp_path / "teacher.keras")
    loaded = keras.saving.load_model(tmp_path / "teacher.keras")
    assert not loaded.backbone.trainable_weights and int(loaded.optimizer.iterations) == 7


def reviews(size, seed):
    """Each of the words that decide occurs in the training rows or in the test rows, never in both."""
    kinds = [
        ["dog cat horse rabbit sheep cow goat pig mouse deer", "tiger wolf donkey zebra monkey"],
        ["car bus truck train bicycle taxi van tram scooter tractor", "motorcycle jeep ambulance limousine subway"],
    ]
    rng, truth = np.random.default_rng(seed), np.arange(size) % 2
    ends = ["", " today", " by the old Café near the station"]
    texts = [f"I saw a {rng.choice(kinds[kind][seed].split())}{rng.choice(ends)}" for kind in truth]
    return pd.DataFrame({"text": texts, "label": np.array(["animal", "vehicle"])[truth]})


@pytest.mark.parametrize("options", [{}, pytest.param({"fine_tune": True, "epochs": 2}, marks=pytest.mark.slow)])
def test_an_encoder_classifies_words_that_no_training_text_has(hub, tmp_path, options):
    """This one downloads MiniLM."""
    training, test = reviews(200, 0), reviews(60, 1)
    training.loc[:9, "label"] = list(training["label"][9::-1])
    result = kj.train(training, tmp_path, test=test, verbose=False, **options)
    report = result.label_report()
    assert result.test_accuracy > 0.9 and sorted(report["id"][:10]) == list(range(10))
    predictions = kj.predict(tmp_path, test, probabilities=True, verbose=False)
    assert (predictions["predicted_label"] == test["label"]).mean() == pytest.approx(result.test_accuracy)
    alone = kj.predict(tmp_path, test[7:8], probabilities=True, verbose=False)
    assert alone["probability_animal"][7] == pytest.approx(predictions["probability_animal"][7], abs=1e-4)
