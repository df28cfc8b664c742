"""The folder that `train` writes and `predict` reads. docs/saving.md describes it."""

import contextlib
import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_jump.system.files import replacing
from keras_jump.workflow.reading.folders import has_images

FORMAT_VERSION = 5
RESULTS = ("model.keras", "labels.csv", "report.html")
OUTPUTS = (*RESULTS, "test_labels.csv", "tensorboard", "run.json", "checkpoint")
RECORDED = ("format_version", "identity", "result", "inputs", "choices")
TRAIN_AGAIN = "Restore it from a copy, or run `train` again with --overwrite."


def _read_json(path: Path, needed: Iterable[str]) -> dict[str, Any]:
    try:
        record = dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError):
        record = {}
    if isinstance(version := record.get("format_version"), int) and version > FORMAT_VERSION:
        raise ValueError(f"{path.parent} was written by a newer keras_jump. Upgrade keras_jump to open it.")
    if not record.keys() >= set(needed):
        raise ValueError(f"{path} is damaged. {TRAIN_AGAIN}")
    return record


def parts_of(config: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a model's config, at any depth."""
    if isinstance(config, dict):
        yield config
    for part in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from parts_of(part)


class RunFolder:
    """An earlier run's files stay whole until the new ones are ready. `run.json` is written last."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.checkpoint = self.path / "checkpoint"

    def protect(self, inputs: Iterable[Path]) -> None:
        """Refuses to write where the user's data is."""
        for path in inputs:
            if any(path.resolve().is_relative_to((self.path / name).resolve()) for name in OUTPUTS):
                raise ValueError(f"The run would write over {path}. Choose another folder for --out.")
            inside = any(way(path) in way(self.path).parents for way in (Path.resolve, Path.absolute))
            if inside and has_images(self.path):
                raise ValueError(f"{self.path} holds some of the images of {path}. Choose another folder for --out.")
        for table in (self.path / "labels.csv", self.path / "test_labels.csv"):
            if table.is_file() and b"predicted_label" not in table.read_bytes()[:200]:
                raise ValueError(f"{table} is not from a run, and would be written over. Choose another --out.")
        if self.path.is_file():
            raise ValueError(f"{self.path} is a file. --out must be a folder.")

    def holds(self, identity: str, *, finished: bool) -> bool:
        record = (self.path if finished else self.checkpoint) / "run.json"
        return record.exists() and _read_json(record, ["identity"])["identity"] == identity

    def check_free(self, identity: str | None = None) -> None:
        """Refuses a folder that holds anything of ours but the unfinished run `identity`."""
        taken = [name for name in OUTPUTS if (self.path / name).exists()]
        if (self.checkpoint / "run.json").exists() and not any(self.checkpoint.glob("*/*.h5")):
            # It stopped with nothing to keep.
            taken = [name for name in taken if name not in ("tensorboard", "checkpoint")]
        if taken and not (identity and self.holds(identity, finished=False)):
            raise FileExistsError(
                f"{self.path} already holds another run ({taken[0]}). Choose another folder, or pass --overwrite."
            )

    def begin(self, identity: str) -> None:
        """Keeps the checkpoint if it is this run's, and drops any other's."""
        if self.unfinished().get("identity") == identity:
            return
        self._remove_checkpoint()
        if any(self.checkpoint.glob("*")):
            raise FileExistsError(f"{self.checkpoint} does not say whose it is. Move it, or choose another --out.")
        # Assembled beside its place, so that no moment has a checkpoint folder that does not say whose it is.
        fresh = self.path / "partial-checkpoint"
        fresh.mkdir(parents=True, exist_ok=True)
        (fresh / "run.json").write_text(json.dumps({"format_version": FORMAT_VERSION, "identity": identity}))
        fresh.rename(self.checkpoint)

    def checkpoint_of(self, backbone: str) -> Path:
        """The default backbone depends on what can be downloaded, and another one cannot use this one's weights."""
        return self.checkpoint / re.sub(r"[^A-Za-z0-9]+", "-", backbone)[-100:]

    def unfinished(self) -> dict[str, Any]:
        """What the checkpoint says of itself, if there is one and it can be read."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            return _read_json(self.checkpoint / "run.json", [])
        return {}

    def clear_curves(self) -> None:
        for events in self.path.glob("tensorboard/events.out.tfevents.*"):
            events.unlink()

    def finish(self, record: dict[str, Any]) -> None:
        with replacing(self.path / "run.json") as partial:
            partial.write_text(json.dumps({"format_version": FORMAT_VERSION, **record}, indent=1), "utf-8")
        self._remove_checkpoint()

    def _remove_checkpoint(self) -> None:
        if (self.checkpoint / "run.json").exists():
            shutil.rmtree(self.checkpoint)

    def record(self) -> dict[str, Any]:
        if not (self.path / "run.json").is_file():
            remedy = (
                "Run its `train` command again to finish it"
                if self.checkpoint.exists()
                else "Pass the --out of `train`"
            )
            raise FileNotFoundError(f"{self.path} holds no finished run. {remedy}.")
        return _read_json(self.path / "run.json", RECORDED)

    def check_whole(self) -> None:
        """Refuses a finished run that has since lost one of its results."""
        for name in RESULTS:
            self.existing(name)
        self.model_config()

    def model_config(self) -> dict[str, Any]:
        """What describes the model, once all of its file has passed its checksums."""
        path = self.existing("model.keras")
        with contextlib.suppress(zipfile.BadZipFile, zlib.error, KeyError, EOFError), zipfile.ZipFile(path) as archive:
            if archive.getinfo("model.weights.h5") and archive.testzip() is None:
                return dict(json.loads(archive.read("config.json")))
        raise ValueError(f"{path} is damaged. {TRAIN_AGAIN}")

    def existing(self, name: str) -> Path:
        if not (path := self.path / name).is_file():
            raise FileNotFoundError(f"{path} is missing. {TRAIN_AGAIN}")
        return path
