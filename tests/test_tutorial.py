import json
import tempfile
from pathlib import Path

from helpers import tensorflow_only


@tensorflow_only
def test_the_notebook_shows_what_it_says(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    notebook, names = json.loads(Path(__file__).parents[1].joinpath("examples/tutorial.ipynb").read_bytes()), {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    first, second, report = names["first"], names["second"], names["report"]
    assert report["is_outlier"][report["id"].str.contains("junk")].all() and first.outliers < 12
    assert (first.leaked, second.leaked) == (10, 0)
    assert second.test_accuracy > max(0.94, first.test_accuracy + 0.05)
    assert names["wrong_in"]("cleaned") < names["wrong_in"]("digits") / 4
