import keras
import numpy as np

from keras_jump.workflow.console import Console
from keras_jump.workflow.features.feature_cache import FeatureCache


def test_what_the_cache_lacks_is_computed_once_and_in_batches_of_one_size(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    model, sizes = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, use_bias=False)]), []
    x, kernel = np.random.default_rng(0).random((200, 3), "float32"), model.get_weights()[0]
    model.jit_compile = True
    monkeypatch.setattr(model, "predict_on_batch", lambda batch: sizes.append(len(batch)) or batch @ kernel)
    cache = FeatureCache(model, "")
    for rows, batches in ((x[::3], 3), (x, 5), (x[::-1], 0)):  # 67 are new, then 133, then none.
        np.testing.assert_allclose(cache.features(rows, Console(False)), rows @ kernel, atol=1e-6)
        assert sizes == [32] * batches
        sizes.clear()
