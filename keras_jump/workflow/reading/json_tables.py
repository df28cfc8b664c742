"""Tables in JSON and JSON Lines."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from keras_jump.data.images import is_image
from keras_jump.workflow.reading import headers
from keras_jump.workflow.reading.hints import Hints
from keras_jump.workflow.reading.roles import roles_among

SUFFIXES = (".json", ".jsonl", ".ndjson")
# The group is half an emoji, as a text that was cut short may end in. No file or string of pandas can hold that.
ESCAPE = re.compile(r"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f]..))", re.IGNORECASE)


def read(text: str, hints: Hints, path: Path) -> pd.DataFrame:
    """Values keep their types. A nested object becomes columns such as `user.age`."""
    try:
        if _are(list, data := parsed(text)):
            return headers.from_rows(data, hints, path)
        rows = rows_in(data)
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON ({error}). Export it again.") from error
    except RecursionError:
        rows = None
    if rows is None:
        raise ValueError(
            f"{path} holds no table. It needs a list of objects, or an object a line, one for each sample."
        )
    if rows and all(isinstance(row.get("data"), dict) and isinstance(row.get("annotations"), list) for row in rows):
        rows = [annotated for task in rows for annotated in _label_studio_rows(task)]
    return pd.DataFrame(list(map(flattened, rows)), dtype=object)


def parsed(text: str) -> Any:
    """The one value, or a list of those that follow each other."""
    text = ESCAPE.sub(lambda found: "\ufffd" if found[1] else found[0], text)
    decoder, values, place = json.JSONDecoder(), [], 0
    while place < len(text):
        if text[place].isspace():
            place += 1
        else:
            value, place = decoder.raw_decode(text, place)
            values.append(value)
    return values[0] if len(values) == 1 else values


def _are(kind: Any, values: Any) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)


def rows_in(data: Any) -> list[dict[str, Any]] | None:
    """From a list of rows, or from any of the ways in which pandas and people wrap one."""
    if not isinstance(data, dict):
        return data if _are(dict, data) else None
    values, lists = list(data.values()), {key: value for key, value in data.items() if value and _are(dict, value)}
    if lists and len(roles_among(list(lists))) == len(lists):
        return [row | {"split": split} for split, rows in lists.items() for row in rows]
    if data and len(roles_among(list(data))) == len(data):
        return None
    if _are(str, data.get("columns")) and _are(list, data.get("data")):
        return [dict(zip(data["columns"], row, strict=False)) for row in data["data"]]
    if len(values) > len(lists) and _are(list, values) and len(set(map(len, values))) == 1:
        return [dict(zip(data, row, strict=True)) for row in zip(*values, strict=True)]
    if lists:
        return next(iter(lists.values())) if len(lists) == 1 else None
    if data and all(map(is_image, data)):
        return [{"file": key} | (value if isinstance(value, dict) else {"label": value}) for key, value in data.items()]
    if _are(dict, values) and values:
        # Either columns of rows or rows of columns. A table has more rows.
        table = pd.DataFrame(data, dtype=object)
        table = table if len(table) >= len(data) else table.T.rename_axis("key").reset_index(allow_duplicates=True)
        return [{str(name): cell for name, cell in row.items()} for row in table.to_dict("records")]
    return [data]


def flattened(row: dict[str, Any]) -> dict[str, Any]:
    if dict not in map(type, row.values()):
        return row
    flat: dict[str, Any] = {}
    for name, value in row.items():
        flat |= (
            {f"{name}.{key}": own for key, own in flattened(value).items()}
            if isinstance(value, dict)
            else {name: value}
        )
    return flat


def _label_studio_rows(task: dict[str, Any]) -> list[dict[str, Any]]:
    """As in its CSV, a row for each annotation. Each question of choices is a column."""
    rows, own = [], {"id": task.get("id")} | task["data"]
    for annotation in (annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")):
        results = [result for result in annotation.get("result") or [] if result.get("type") == "choices"]
        kept = {"annotation_id": annotation.get("id"), "lead_time": annotation.get("lead_time")}
        rows.append(own | kept | {result["from_name"]: result["value"]["choices"] for result in results})
    return rows or [own]
