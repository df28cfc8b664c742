"""The identifier table against a plain Python model of it."""

import collections

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras.ops import convert_to_numpy, convert_to_tensor

import keras_jump as kj
from keras_jump.data.source import NO_ID, Batch

SIZE = 6
batches = st.tuples(st.lists(st.integers(NO_ID, SIZE - 1), min_size=4, max_size=4), st.integers(0, 2**SIZE - 1))


@given(st.lists(batches, min_size=1, max_size=10), st.integers(1, 5), st.sampled_from([1.0, 0.5, 0.25]))
@pytest.mark.core
def test_flags_follow_a_queue_of_verdicts_for_each_sample(steps, jump_step, rate):
    preset = kj.JumpTeacher(keras.layers.Identity(), 2, preset="paper", jump_step=jump_step)._preset
    table = preset.table
    table.reset(SIZE, preset.blank_row())
    preset.run.allocate({"selecting": np.ones((), "float32"), "refresh_rate": np.array(rate, "float32")})
    preset.looks_clean = lambda batch, outputs: outputs  # The verdicts are given.
    depth = max(1, jump_step - 1)
    queues, visits = [collections.deque([False] * depth, depth) for _ in range(SIZE)], [0] * SIZE

    for ids, bits in steps:
        clean = [bool(bits >> (i % SIZE) & 1) for i in ids]  # A repeated id has one verdict within a batch.
        before = [queue[0] for queue in queues]
        for i, verdict in dict(zip(ids, clean, strict=True)).items():
            if i != NO_ID:
                phase = (i * 624 % 1009 + 0.5) / 1009
                due = int((visits[i] + 1) * rate + phase) > int(visits[i] * rate + phase)
                queues[i].extend([verdict] * (depth if visits[i] == 0 else due))
                visits[i] += 1
        used = [queue[0] for queue in queues] if jump_step == 1 else before

        id_tensor = convert_to_tensor(np.array(ids, "int32"))
        stored = table.read(id_tensor)
        batch = Batch(None, keras.ops.zeros(4, "int32"), id_tensor, keras.ops.ones(4), None)
        verdicts = convert_to_tensor(np.array(clean))
        mask = convert_to_numpy(preset.lesson(batch, stored).targets(verdicts)[0].weights)
        written = {"flags": preset.new_flags(batch, stored, verdicts), "visits": keras.ops.add(stored["visits"], 1)}
        table.write(id_tensor, written)
        assert all(mask[row] == used[i] for row, i in enumerate(ids) if i != NO_ID)
        assert table.column("flags").tolist() == [list(queue) for queue in queues]
        assert table.column("visits").tolist() == visits
