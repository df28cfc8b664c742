"""What the cards show. The page holds as much as keeps it quick, and files beside it hold the rest."""

import base64
import hashlib
import io
import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from keras_jump.data.files import decoders
from keras_jump.workflow.reading.samples import THUMBNAIL_SIDE, View

FOLDER, PART_SIZE = "report_files", 48
LARGEST_THUMBNAIL, LARGE_SIDE, LETTERS_HELD = 400, 1200, 2000


class Wanted(NamedTuple):
    """One card's view. That of a `linked` image need not be large, as the page opens the image's own file."""

    view: Callable[[int], View]  # From the longest side that a picture may have.
    held: bool
    linked: bool


def write(wanted: Sequence[Wanted], beside: Path, room: float) -> dict[str, Any]:
    """Writes the files, and returns what the page holds. `room` is 1 for a full page, and more for fewer cards."""
    side, letters = min(round(THUMBNAIL_SIDE * math.sqrt(room)), LARGEST_THUMBNAIL), round(LETTERS_HELD * room)
    headings, held, parts = list[str](), list[Any](), list[str | None]()

    def brief_and_full(card: Wanted) -> tuple[Any, Any]:
        try:
            view = card.view(side if card.linked else LARGE_SIDE)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            return None, None  # A removed image may be one that cannot be read.
        if not isinstance(view, Image.Image):
            headings[:], cells = [name for name, _ in view], [cell for _, cell in view]
            return [cell if len(cell) <= letters else f"{cell[:letters]}…" for cell in cells], cells
        full = _embedded(view)
        if max(view.size) <= side or not card.held:
            return full, full
        view.thumbnail((side, side))
        return _embedded(view), full

    for start in range(0, len(wanted), PART_SIZE):
        cards = wanted[start : start + PART_SIZE]
        # Only pictures gain from threads.
        pairs = list((map if headings else decoders().map)(brief_and_full, cards))
        brief, full = [own for (own, _), card in zip(pairs, cards, strict=True) if card.held], [own for _, own in pairs]
        held += brief
        parts.append(None if brief == full else _write_part(full, beside))
    _remove_all_but(parts, beside)
    return {"headings": headings, "views": held, "parts": parts, "partSize": PART_SIZE, "folder": FOLDER}


def _embedded(image: Image.Image) -> str:
    tiny, encoded = max(image.size) <= 32, io.BytesIO()  # JPEG would blur the few pixels that these have.
    image.save(encoded, kind := "png" if tiny else "jpeg", quality=75)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _write_part(views: list[Any], beside: Path) -> str:
    """It is named by its content, so that no page can show another run's samples."""
    script = f"document.currentScript.views = {json.dumps(views, separators=(',', ':'))};".encode()
    name = f"{FOLDER}/views-{hashlib.sha256(script).hexdigest()[:16]}.js"
    (beside / FOLDER).mkdir(exist_ok=True)
    (beside / name).write_bytes(script)
    return name


def _remove_all_but(parts: list[str | None], beside: Path) -> None:
    for stale in set(beside.glob(f"{FOLDER}/views-*.js")) - {beside / name for name in parts if name}:
        stale.unlink()
