"""Writes small data sets in the shapes that people bring. A picture's shade says which class it shows."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from keras_jump.workflow.console import Console
from keras_jump.workflow.options import Options
from keras_jump.workflow.reading.opening import read_labelled

CLASSES = ("ash", "elm", "oak")


def picture(number):
    """Of class `number % 3`. No two are alike."""
    image = Image.new("L", (8, 8), 40 + 80 * (number % 3))
    image.putpixel((0, 0), number % 256)
    return image


def encoded(number):
    picture(number).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def write(root, name, content):
    (path := root / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def labels(count, start=0):
    return [CLASSES[number % 3] for number in range(start, start + count)]


def images(root, pattern, count, start=0, shift=0):
    """`{n}` in the pattern is the number, and `{c}` the class. Returns a table of each one's `path` and `label`."""
    shown = labels(count, start + shift)
    paths = [pattern.format(n=start + place, c=name) for place, name in enumerate(shown)]
    for place, path in enumerate(paths):
        write(root, path, encoded(start + shift + place))
    return pd.DataFrame({"path": paths, "label": shown})


def save(root, name, table, **options):
    path = write(root, name, "")
    if path.suffix == ".parquet":
        table.to_parquet(path, **options)
    elif path.suffix in (".json", ".jsonl"):
        table.to_json(path, **{"orient": "records", "lines": path.suffix == ".jsonl", **options})
    elif path.suffix == ".xlsx":
        table.to_excel(path, index=False, **options)
    else:
        table.to_csv(path, index=False, **options)
    return path


def hub_shard(root, name, count, start=0, *, labelled=True):
    """As Hugging Face stores images."""
    numbers = range(start, start + count)
    cells = [{"bytes": encoded(number), "path": f"{number}.png"} for number in numbers]
    table = pa.table({"img": cells, "label": [number % 3 if labelled else -1 for number in numbers]})
    features = {"img": {"_type": "Image"}, "label": {"names": CLASSES, "_type": "ClassLabel"}}
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, path := write(root, name, ""), row_group_size=5)
    return path


def read(data, notes=None, **options):
    return read_labelled(data, Options(**options).hints(), [] if notes is None else notes)


def shown(samples):
    """The class that each image shows."""
    return [CLASSES[round((np.asarray(samples.content.view(row))[4, 4] - 40) / 80)] for row in range(len(samples))]


def counts(data, **options):
    """The numbers of training and test images, each of which must show the class of its label."""
    parts = [part and part.inspected(Console(False)) for part in read(data, **options)]
    for part in filter(None, parts):
        assert shown(part) == list(part.labels)
    return tuple(len(part or ()) for part in parts)
