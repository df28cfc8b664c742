"""The commands. Each parses its arguments, makes one call into keras_jump, and prints."""

import sys
from pathlib import Path
from typing import Any

import click

from .research import COUNT, FOLDER, bench, check_gpu, speed, study
from .startup import load_backend

FILE = click.Path(dir_okay=False, path_type=Path)
READING = (
    click.option("--image-column", help="A table's column of images: paths, ids, bytes or pixels. Default: found."),
    click.option("--encoding", help="That of a table of text, such as gb18030 or cp1252. Default: detected."),
    click.option("--sheet", help="The sheet of a workbook that has several."),
    click.option("--header/--no-header", default=None, help="Whether a table's first row names its columns."),
)


def reading_options(command: Any) -> Any:
    for option in reversed(READING):
        command = option(command)
    return command


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="keras-jump")
def commands() -> None:
    """Train a classifier on labels that are partly wrong, and find the wrong ones."""


@commands.command()
@click.option("--out", type=FOLDER, default="keras-jump-demo", help="Where to write the model, labels and logs.")
@click.option("--overwrite", is_flag=True, help="Replace a run that is already there.")
def demo(out: Path, overwrite: bool) -> None:
    """Plant wrong labels in handwritten digits and find them. Needs no network."""
    click.echo("Training on handwritten digits with planted label errors, plainly and with JumpTeacher...")
    load_backend()
    from keras_jump.experiments.demo import demo

    result = demo(out, overwrite=overwrite)
    click.echo(
        f"\nWrong labels planted:       {result.planted} of {result.samples}\n"
        f"Test accuracy, plain Keras: {result.plain_accuracy:.1%}\n"
        f"Test accuracy, JumpTeacher: {result.jump_accuracy:.1%}\n"
        f"Planted errors found:       {result.found} of {result.planted}, "
        f"with {result.flagged - result.found} false alarms\n\n"
        f"Open {out / 'report.html'} to see them. Beside it are model.keras and labels.csv.\n"
        f"See the selection with: tensorboard --logdir {out / 'tensorboard'}"
    )


@commands.command()
@click.argument("data")
@click.option("--out", type=FOLDER, required=True, help="Where to write the model, the labels and the report.")
@click.option("--test", help="Labelled data of the same kind, to measure the model on. Default: DATA's test split.")
@click.option("--label-column", help="A table's column of labels. Default: the one named label, class or target.")
@click.option("--id-column", help="A table's own id for each row, by which corrections find it. Default: one named id.")
@click.option(
    "--labels-from",
    type=click.Choice(["folders", "names", "table"]),
    help="What holds the labels of images: their folders, their files' names, or a table. Default: found.",
)
@reading_options
@click.option("--text-column", "text_columns", multiple=True, help="A column to read as text, if it is not seen to be.")
@click.option("--ignore-column", "ignore_columns", multiple=True, help="A column not to learn from.")
@click.option(
    "--keep-column", "keep_columns", multiple=True, help="One to use though it looks like an id or the label."
)
@click.option(
    "--corrections",
    type=click.Path(exists=True, dir_okay=False),
    multiple=True,
    help="An edited copy of labels.csv, or the report's download. Its labels are trusted.",
)
@click.option(
    "--backbone",
    help="Pretrained: a model of keras.applications, or a KerasHub preset such as hf://facebook/dinov2-small "
    "or hf://sentence-transformers/all-MiniLM-L6-v2. "
    "From scratch: small-cnn, preact-resnet18, mlp or linear; for tables also ensemble or embedding. "
    "Default: chosen from the data.",
)
@click.option(
    "--fine-tune", is_flag=True, help="Train the pretrained backbone too. Much slower than leaving it frozen."
)
@click.option("--image-size", type=click.IntRange(min=8), help="The side that images are resized to.")
@click.option("--augment", type=click.Choice(["none", "shift", "weak", "blended"]), help="weak and blended also flip.")
@click.option(
    "--preset",
    type=click.Choice(["default", "semi", "paper"]),
    default="default",
    help="semi: for heavy noise, or rows with no label.",
)
@click.option("--epochs", type=COUNT, help="Default: chosen from the data.")
@click.option("--batch-size", type=COUNT, help="Default: chosen from the data.")
@click.option("--seed", type=click.IntRange(0, 2**30), default=0)
@click.option("--overwrite", is_flag=True, help="Replace another run that is in --out.")
def train(data: str, out: Path, **options: Any) -> None:
    """Train a classifier on DATA, and list the labels to fix.

    DATA is a folder as it was downloaded or exported, with class folders, tables or splits of either; a CSV, JSON,
    Excel or Parquet table of features, texts or images; an .npz; or the name of a TFDS set. The same command goes on
    with a stopped run.
    """
    load_backend()
    import keras_jump

    click.echo(f"\n{keras_jump.train(data, out, **options)}")
    click.echo(f"Open {out / 'report.html'} to review them. Beside it are model.keras, labels.csv and tensorboard/.")


@commands.command()
@click.argument("run", metavar="DIR", type=FOLDER)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=FILE, required=True, help="The CSV file to write.")
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@reading_options
def predict(run: Path, data: Path, out: Path, **options: Any) -> None:
    """Classify the images or rows in DATA with the model in DIR."""
    load_backend()
    import keras_jump

    predictions = keras_jump.predict(run, data, out, **options)
    click.echo(f"Wrote {len(predictions):,} predictions to {out}.")


@commands.command()
@click.argument("run", metavar="DIR", type=FOLDER)
@click.option("--out", type=Path, required=True, help="A new folder for the copy. For one table, a new file will do.")
@click.option(
    "--corrections",
    type=click.Path(exists=True, dir_okay=False),
    multiple=True,
    help="More decisions, beside those that the run was trained with.",
)
@click.option("--accept-suggestions", is_flag=True, help="Also give each flagged, undecided sample the model's label.")
@click.option("--data", type=click.Path(exists=True), help="Where the run's data is now. Default: where it was.")
def export(run: Path, out: Path, **options: Any) -> None:
    """Write a cleaned copy of the data that DIR was trained on, and a list of the changes."""
    load_backend()
    import keras_jump

    keras_jump.export(run, out, **options)


commands.add_command(bench)
commands.add_command(study)
commands.add_command(speed)
commands.add_command(check_gpu)


def main() -> None:
    """Runs a command. A mistake of the user's takes one line, with no traceback."""
    try:
        commands(standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        click.echo(f"Error: {error.format_message()}", err=True)
        sys.exit(error.exit_code)
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"Error: {' '.join(str(error).split())}")
    except click.Abort:
        click.echo("Stopped. `train`, `bench` and `study` go on from here when run again.", err=True)
        sys.exit(130)
