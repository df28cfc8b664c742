"""The folder that `train` writes and `predict` reads. docs/saving.md describes it."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from keras_jump.saving import replacing

FORMAT_VERSION = 1
OUTPUTS = ("model.keras", "labels.csv", "report.html", "tensorboard", "run.json", "checkpoint")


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
        if (labels := self.path / "labels.csv").is_file() and b"predicted_label" not in labels.read_bytes()[:200]:
            raise ValueError(f"{labels} is not from a run, and would be written over. Choose another folder for --out.")
        if self.path.is_file():
            raise ValueError(f"{self.path} is a file. --out must be a folder.")

    def holds(self, identity: str, *, finished: bool) -> bool:
        record = (self.path if finished else self.checkpoint) / "run.json"
        return record.exists() and f'"identity": "{identity}"' in record.read_text("utf-8", "replace")

    def check_free(self, identity: str | None = None) -> None:
        """Refuses a folder that holds anything of ours but the unfinished run `identity`."""
        taken = [name for name in OUTPUTS if (self.path / name).exists()]
        if (self.checkpoint / "run.json").exists() and not any(self.checkpoint.glob("*/*.h5")):
            taken = [
                name for name in taken if name not in ("tensorboard", "checkpoint")
            ]  # It stopped with nothing to keep.
        if taken and not (identity and self.holds(identity, finished=False)):
            raise FileExistsError(
                f"{self.path} already holds another run ({taken[0]}). Choose another folder, or pass --overwrite."
            )

    def begin(self, identity: str) -> None:
        if self.holds(identity, finished=False):
            return
        # Assembled beside its place, so that no moment has a checkpoint folder that does not say whose it is.
        fresh = self.path / "partial-checkpoint"
        fresh.mkdir(parents=True, exist_ok=True)
        (fresh / "run.json").write_text(json.dumps({"identity": identity}))
        self._remove_checkpoint()
        fresh.rename(self.checkpoint)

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
        record = dict(json.loads((self.path / "run.json").read_text("utf-8")))
        if record.pop("format_version", 0) > FORMAT_VERSION:
            raise ValueError(f"{self.path} was written by a newer keras_jump. Upgrade keras_jump to open it.")
        return record
