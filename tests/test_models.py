"""The kinds of model that users wrap, and the classifier that they get back."""

import keras
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from helpers import accuracy, backbone, blobs, f1, fit, flagged, make_teacher, tensorflow_only
from keras import layers

import keras_jump as kj
from keras_jump import backend
from keras_jump.data.inputs import Rows
from keras_jump.data.source import Request

DATA = blobs()


def hidden():
    return layers.Dense(32, activation="relu")


def functional(*stack):
    x = inputs = keras.Input((8,))
    for layer in stack:
        x = layer(x)
    return keras.Model(inputs, x)


CLASSIFIERS = {
    "softmax": lambda: keras.Sequential([keras.Input((8,)), hidden(), layers.Dense(3, activation="softmax")]),
    "no input shape": lambda: keras.Sequential([hidden(), layers.Dense(3), layers.Activation("softmax")]),
    "logits": lambda: functional(hidden(), layers.Dense(3, use_bias=False)),
    "softmax op": lambda: functional(hidden(), layers.Dense(3), keras.ops.softmax),
    "nested": lambda: functional(layers.Rescaling(0.5), functional(hidden(), layers.Dense(3), layers.Softmax())),
    "nested sequential": lambda: keras.Sequential([backbone(), keras.Sequential([layers.Dense(3, "softmax")])]),
    "convolution": lambda: functional(
        hidden(), layers.Reshape((1, 1, 32)), layers.Conv2D(3, 1), layers.Flatten(), layers.Softmax()
    ),
    "averaged convolution": lambda: functional(
        hidden(), layers.Reshape((2, 1, 16)), layers.Conv2D(3, 1), layers.GlobalAveragePooling2D(), layers.Softmax()
    ),
    "linear": lambda: keras.Sequential([layers.Dense(3, activation="softmax")]),
}


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_from_classifier_trains_the_model_in_place(kind):
    model = CLASSIFIERS[kind]()
    teacher = kj.JumpTeacher.from_classifier(model)
    teacher.compile(keras.optimizers.Adam(0.02))
    fit(teacher, DATA.x, DATA.y, epochs=6)
    probabilities = teacher.predict(DATA.x, verbose=0)
    assert (probabilities.argmax(1) == DATA.truth).mean() > 0.97
    np.testing.assert_allclose(teacher.classifier().predict(DATA.x, verbose=0), probabilities, atol=1e-5)
    own = model.predict(DATA.x, verbose=0)
    logits = own if kind == "logits" else np.log(own)
    np.testing.assert_allclose(scipy.special.softmax(logits / 2, axis=1), probabilities, atol=1e-4)


@pytest.mark.parametrize("kind", [kind for kind in CLASSIFIERS if kind != "logits"])
def test_probabilities_are_not_taken_for_features(kind):
    with pytest.raises(ValueError, match="from_classifier"):
        kj.JumpTeacher(CLASSIFIERS[kind](), 3)


class Subclassed(keras.Model):
    def __init__(self, activation="relu", **kwargs):
        super().__init__(**kwargs)
        self.activation, self.dense = activation, layers.Dense(32, activation=activation)

    def call(self, x):
        return self.dense(x)


def test_subclassed_models():
    with pytest.raises(ValueError, match="class probabilities"):
        fit(make_teacher(model=Subclassed("softmax")), DATA.x, DATA.y)
    with pytest.raises(ValueError, match="Sequential or Functional"):
        kj.JumpTeacher.from_classifier(Subclassed())
    teacher = make_teacher(model=Subclassed())
    fit(teacher, DATA.x, DATA.y, epochs=5)
    assert accuracy(teacher.classifier(), DATA.x, DATA.truth) > 0.97


def test_multi_label_and_multi_output_models_are_refused():
    with pytest.raises(ValueError, match="multi-label"):
        kj.JumpTeacher.from_classifier(functional(layers.Dense(3, activation="sigmoid")))
    inputs = keras.Input((8,))
    with pytest.raises(ValueError, match="one tensor of features"):
        kj.JumpTeacher(keras.Model(inputs, [hidden()(inputs), hidden()(inputs)]), 3)


def test_one_sigmoid_unit_with_its_usual_metrics():
    data = blobs(sizes=[450, 150], noise=0.4)
    model = functional(hidden(), layers.Dense(1, activation="sigmoid"))
    teacher = kj.JumpTeacher.from_classifier(model)
    teacher.compile(keras.optimizers.Adam(0.01), "binary_crossentropy", metrics=["accuracy", keras.metrics.AUC()])
    fit(teacher, data.x, data.y.astype(bool))
    assert min(teacher.evaluate(data.x, data.truth, verbose=0)[1:]) > 0.97
    assert ((model.predict(data.x, verbose=0)[:, 0] > 0.5) == data.truth).mean() > 0.97
    np.testing.assert_allclose(teacher.classifier().predict(data.x, verbose=0), teacher.predict(data.x), atol=1e-5)
    assert f1(flagged(teacher), data.wrong) > 0.95


def test_the_classifier_is_an_independent_copy():
    teacher = make_teacher()
    fit(teacher, DATA.x, DATA.y, epochs=2)
    classifier = teacher.classifier()
    before = classifier.predict(DATA.x, verbose=0)
    fit(teacher, DATA.x, (DATA.y + 1) % 3, epochs=2)
    np.testing.assert_array_equal(classifier.predict(DATA.x, verbose=0), before)
    assert classifier.count_params() == 8 * 32 + 32 + 32 * 3 + 3


def test_a_feature_map_is_averaged():
    images = np.random.default_rng(0).normal(size=(600, 6, 6, 1)) + DATA.truth[:, None, None, None] - 1
    teacher = make_teacher(model=keras.Sequential([layers.Conv2D(16, 3, activation="relu")]), augment="weak")
    fit(teacher, images, DATA.y)
    assert accuracy(teacher.classifier(), images, DATA.truth) > 0.9


def token_rows():
    tokens = np.random.default_rng(0).integers(1, 11, (600, 6)) + 10 * DATA.truth[:, None]
    return np.pad(tokens, [(0, 0), (0, 4)])


def test_a_token_sequence_is_averaged_under_its_mask():
    embedding = layers.Embedding(31, 16, mask_zero=True)
    teacher, tokens = (
        make_teacher(model=keras.Sequential([keras.Input((None,), dtype="int32"), embedding])),
        token_rows(),
    )
    fit(teacher, tokens, DATA.y)
    assert f1(flagged(teacher), DATA.wrong) > 0.95
    unpadded = teacher.classifier().predict(tokens[:, :6], verbose=0)
    np.testing.assert_allclose(unpadded, teacher.predict(tokens, verbose=0), atol=1e-5)


@tensorflow_only
def test_raw_text_with_an_adapted_vocabulary():
    texts = np.array([" ".join(f"wörd{token}" for token in row[:6]) for row in token_rows()])
    vectorize = layers.TextVectorization()
    vectorize.adapt(texts)
    model = keras.Sequential([keras.Input((), dtype="string"), vectorize, layers.Embedding(40, 16)])
    teacher = make_teacher(model=model)
    fit(teacher, texts, DATA.y)
    assert accuracy(teacher.classifier(), texts.astype(object), DATA.truth) > 0.97


@tensorflow_only
def test_a_users_own_step_may_use_python_control_flow_on_tensors():
    class Skipping(kj.JumpTeacher):
        def train_step(self, batch):
            x = batch.x
            if keras.ops.sum(x) > 1e9:
                x = -x
            return super().train_step(batch._replace(x=x))

    (teacher := Skipping(backbone(), 3, head_width=16)).compile(keras.optimizers.Adam(0.01))
    fit(teacher, DATA.x, DATA.y, epochs=3)
    assert accuracy(teacher, DATA.x, DATA.truth) > 0.95


@tensorflow_only
@pytest.mark.parametrize("kind", ["Dense", "EinsumDense"])
def test_sparse_inputs_stay_sparse_if_the_model_asks_and_train_as_dense_ones_do(kind):
    x, weights = scipy.sparse.csr_array(DATA.x * (DATA.x > 0)), []
    for sparse in (True, False):
        keras.utils.set_random_seed(0)
        first = layers.Dense(8) if kind == "Dense" else layers.EinsumDense("bi,imc->bmc", (2, 4), bias_axes="mc")
        inputs = keras.Input((8,), sparse=sparse)
        features = (first if kind == "Dense" else backend.multiplying_sparsely(first))(inputs)
        teacher = make_teacher(model=keras.Model(inputs, layers.Flatten()(features)))
        fit(teacher, x, DATA.y, epochs=1, validation_data=(x, DATA.truth))
        request = Request(Rows(x, DATA.y, DATA.y, DATA.y), np.arange(4), 4)
        assert scipy.sparse.issparse(teacher._steps.load([request])[0][0].x) == sparse
        weights.append(first.get_weights()[0])
    np.testing.assert_allclose(*weights, atol=1e-4)


def test_losses_that_layers_add_are_trained():
    sizes = []
    for penalty in (None, keras.regularizers.L2(0.5)):
        teacher = make_teacher(model=functional(layers.Dense(32, activity_regularizer=penalty)))
        fit(teacher, DATA.x, DATA.y, epochs=4)
        sizes.append(np.abs(teacher.backbone.predict(DATA.x, verbose=0)).mean())
    assert sizes[1] < sizes[0] / 3


@pytest.mark.parametrize(
    ("name", "width", "parameters"),
    [
        ("mlp", 128, 819_584),
        ("small-cnn", 128, 581_216),
        ("preact-resnet18", 512, 11_173_056),
        ("resnet18", 512, 11_176_512 + 9_600),  # Those of torchvision's, and BatchNorm's statistics.
        ("MobileNet-V2", 1280, None),
    ],
)
def test_backbones(name, width, parameters):
    model = kj.backbones.get(name, (32, 32, 3))
    assert model.output_shape == (None, width)
    assert parameters in (None, model.count_params())


def test_the_small_cnn_keeps_its_units_alive_under_random_labels():
    rng = np.random.default_rng(0)
    images = rng.random((640, 4, 4, 3), "float32").repeat(8, axis=1).repeat(8, axis=2)
    keras.utils.set_random_seed(0)
    model = keras.Sequential([body := kj.backbones.small_cnn((32, 32, 3)), layers.Dense(10, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(images, rng.integers(10, size=640), batch_size=16, verbose=0)
    assert (keras.ops.convert_to_numpy(body(images[:64], training=True)) > 0).any(axis=0).mean() > 0.5


def test_an_unknown_backbone_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"small-cnn.*ResNet50"):
        kj.backbones.get("resnet", (32, 32, 3))


def test_blended_augmentation_in_a_compiled_step_reads_the_range_of_the_images():
    images = np.random.default_rng(0).uniform(0, 0.3, (600, 8, 8, 3)) + 0.6 * np.eye(3)[DATA.truth][:, None, None]
    compiling = {"jit_compile": keras.backend.backend() != "torch"}
    teacher = make_teacher(model=keras.Sequential([layers.Conv2D(16, 3)]), augment=True, compiling=compiling)
    fit(teacher, images, DATA.y, epochs=6)
    assert list(teacher.state.run.get("value_range")) == [0, 1] and f1(flagged(teacher), DATA.wrong) > 0.9


APPLICATIONS = [name for name in dir(keras.applications) if name[0].isupper()]


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in ("MobileNet", "MobileNetV3Small") else pytest.mark.slow) for n in APPLICATIONS],
)
def test_every_application_is_a_classifier(name):
    model = getattr(keras.applications, name)(weights=None, classes=3, input_shape=(75, 75, 3))
    teacher = kj.JumpTeacher.from_classifier(model, temperature=1)
    teacher._network.head.bias.assign([1.0, 0.0, -1.0])
    images = np.random.default_rng(0).uniform(0, 1, (2, 75, 75, 3)).astype("float32")
    np.testing.assert_allclose(*(keras.ops.convert_to_numpy(m(images)) for m in (teacher, model)), atol=1e-5)


def test_the_classifier_does_not_augment_or_drop_out_when_it_is_called():
    images = np.random.default_rng(0).normal(size=(8, 6, 6, 1)).astype("float32")
    stack = [layers.Resizing(4, 4), layers.RandomFlip(), layers.Flatten(), layers.Dense(8), layers.Dropout(0.5)]
    teacher = make_teacher(model=keras.Sequential([keras.Input((6, 6, 1)), *stack]))
    called = keras.ops.convert_to_numpy(teacher.classifier()(images))
    np.testing.assert_allclose(called, teacher.predict(images, verbose=0), atol=1e-6)
