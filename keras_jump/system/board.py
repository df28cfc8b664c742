"""Writes TensorBoard's event files, with no need of TensorFlow."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np


class BoardWriter:
    """One event file in `log_dir`. Every call is flushed, so a running TensorBoard shows it."""

    def __init__(self, log_dir: str | Path) -> None:
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        self._file = EventFileWriter(str(log_dir))

    def scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        self._write(step, *({"tag": tag, "simple_value": value} for tag, value in scalars.items()))

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        counts, edges = np.histogram(values, bins=40)
        totals = {"min": edges[0], "max": edges[-1], "num": len(values), "sum": values.sum()}
        self._write(step, {"tag": tag, "histo": {**totals, "bucket_limit": edges[1:], "bucket": counts}})

    def image(self, tag: str, encoded: bytes, size: tuple[int, int]) -> None:
        self._write(0, {"tag": tag, "image": {"width": size[0], "height": size[1], "encoded_image_string": encoded}})

    def _write(self, step: int, *values: dict[str, Any]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._file.add_event(Event(wall_time=time.time(), step=step, summary={"value": values}))
        self._file.flush()

    def close(self) -> None:
        self._file.close()
