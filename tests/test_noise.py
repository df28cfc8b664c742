import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_jump import noise

rates, seeds, class_counts = st.floats(0, 1), st.integers(0, 1000), st.integers(2, 20)


@given(rates, class_counts, seeds)
def test_symmetric_redraws_over_all_classes(rate, classes, seed):
    clean = np.arange(20_000) % classes
    noisy = noise.symmetric(clean, rate, seed=seed)
    assert (noisy != clean).mean() == pytest.approx(rate * (1 - 1 / classes), abs=0.015)
    assert set(noisy) == set(clean) and (clean == np.arange(20_000) % classes).all()
    np.testing.assert_array_equal(noisy, noise.symmetric(clean, rate, seed=seed))


@given(rates, class_counts, seeds)
def test_pairflip_goes_to_the_next_class(rate, classes, seed):
    clean = np.arange(20_000) % classes
    moved = (noise.pairflip(clean, rate, seed=seed) - clean) % classes
    assert set(moved) <= {0, 1} and moved.mean() == pytest.approx(rate, abs=0.015)


@given(st.dictionaries(st.integers(0, 9), st.integers(0, 9)), seeds)
def test_asymmetric_flips_from_the_original_label_only(mapping, seed):
    clean = np.arange(20_000) % 10
    noisy = noise.asymmetric(clean, 0.4, mapping, seed=seed)
    for source in range(10):
        target = mapping.get(source, source)
        assert set(noisy[clean == source]) == {source, target}
        assert (noisy[clean == source] == target).mean() == pytest.approx(1 if target == source else 0.4, abs=0.05)


def test_named_maps():
    assert noise.asymmetric(range(10), 1, "cifar10").tolist() == [0, 1, 0, 5, 7, 3, 6, 7, 8, 1]
    assert noise.asymmetric(range(10), 1, "cifar100_blocks").tolist() == [1, 2, 3, 4, 0, 6, 7, 8, 9, 5]


def test_instance_noise_sends_alike_inputs_to_the_same_class():
    kind, clean = np.arange(6000) % 4, np.zeros(6000, int)
    x = np.random.default_rng(0).normal(size=(4, 16, 16, 3))[kind]
    noisy = noise.instance_dependent(x, clean, 0.4, num_classes=10, seed=0)
    assert (noisy != 0).mean() == pytest.approx(0.4, abs=0.02)
    counts = [np.bincount(noisy[(kind == k) & (noisy != 0)]) for k in range(4)]
    assert np.mean([c.max() / c.sum() for c in counts]) > 0.8 and len({c.argmax() for c in counts}) > 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: noise.symmetric([0, 1], 40), "0.4 for 40%"),
        (lambda: noise.symmetric(["a", "b"], 0.4), "class number"),
        (lambda: noise.pairflip([0, 5], 0.4, num_classes=3), "6 or more"),
        (lambda: noise.asymmetric([0, 1], 0.4, "cifar"), "cifar10"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
