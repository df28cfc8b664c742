import gzip
import os
import shutil
import tempfile
from pathlib import Path

# Set before Keras is imported. Each xdist worker gets one core's worth of threads.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Nothing that the tests cache or prepare lands in the home folder.
os.environ["KERAS_HOME"] = tempfile.mkdtemp()
os.environ["TFDS_DATA_DIR"] = os.environ["KERAS_HOME"] + "/tfds"
# Many tests compile the same step.
os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["KERAS_HOME"] + "/jax"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
if "PYTEST_XDIST_WORKER" in os.environ:
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
        os.environ.setdefault(name, "1")

import hypothesis
import keras
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_unconfigure():
    shutil.rmtree(os.environ["KERAS_HOME"])


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture(scope="session")
def fashion_files():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.exists():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    return {path.name: gzip.decompress(path.read_bytes()) for path in folder.glob("*.gz")}


@pytest.fixture(scope="session")
def tfds_fashion(fashion_files, tmp_path_factory):
    """Has TFDS itself prepare the first 400 images of each split, offline, where it looks by default."""
    tfds = pytest.importorskip("tensorflow_datasets")
    from tensorflow_datasets.core.download import checksums
    from tensorflow_datasets.image_classification import mnist

    folder, builder = tmp_path_factory.mktemp("manual"), tfds.builder("fashion_mnist")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_TRAIN_EXAMPLES", "_TEST_EXAMPLES"):
            patch.setattr(mnist, name, 400)
        for url in list(builder.url_infos):  # Debian's files are compressed anew, so their checksums differ.
            file = folder / url.rpartition("/")[2]
            file.write_bytes(gzip.compress(fashion_files[file.name][:400_000]))
            patch.setitem(builder.url_infos, url, checksums.compute_url_info(file))
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(manual_dir=folder, try_download_gcs=False)
        )
    return Path(os.environ["TFDS_DATA_DIR"])


@pytest.fixture
def small_pretrained(monkeypatch):
    """Stands in for downloaded weights, and counts the images that go through them while frozen."""
    seen, predict = [], keras.Model.predict_on_batch

    def load(name, side):
        start = keras.initializers.GlorotUniform(0)
        stack = [
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(16, 3, kernel_initializer=start),
            keras.layers.ReLU(),
        ]
        return keras.Sequential([keras.Input((side, side, 3)), *stack, keras.layers.GlobalAveragePooling2D()])

    monkeypatch.setattr("keras_jump.workflow.features.pretrained.load", load)
    monkeypatch.setattr(keras.Model, "predict_on_batch", lambda self, x: seen.append(len(x)) or predict(self, x))
    return seen
