"""Gives each run a process of its own, so that its memory can be measured and its failure harms no other."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from keras_jump.experiments.measuring import carry_out
from keras_jump.experiments.runs import Run


def in_own_process(run: Run, folder: Path, board: Path) -> dict[str, Any]:
    """The run's measures, or its `error`. What it printed is in `folder/log.txt`."""
    folder.mkdir(parents=True, exist_ok=True)
    result, log = folder / "result.json", folder / "log.txt"
    if not (folder / "latest.weights.h5").exists():
        shutil.rmtree(board, ignore_errors=True)  # The curves of an attempt that left nothing to go on from.
    command = [sys.executable, "-P", "-m", __name__, json.dumps(vars(run)), str(result), str(board)]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output) as child,
    ):
        status = child.wait()
    if status:
        last_line = ["", *log.read_text(errors="replace").strip().splitlines()][-1]
        return {"error": last_line if status > 0 else f"Killed by signal {-status}, perhaps for lack of memory."}
    return dict(json.loads(result.read_text()))


def _exit_with_parent() -> None:
    os.read(0, 1)  # Returns when the parent's end of the pipe closes.
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    measures = carry_out(Run(**json.loads(sys.argv[1])), Path(sys.argv[2]).parent, Path(sys.argv[3]))
    Path(sys.argv[2]).write_text(json.dumps(measures, default=float))
