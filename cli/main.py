"""The commands. Each parses its arguments, makes one call into keras_jump, and prints."""

import sys
from pathlib import Path
from typing import Any

import click

from .startup import load_backend

FOLDER = click.Path(file_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)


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
        f"Wrote {out / 'model.keras'} and {out / 'labels.csv'}.\n"
        f"See the selection with: tensorboard --logdir {out / 'tensorboard'}"
    )


@commands.command()
@click.option("--dataset", required=True, help="An .npz file, or digits, wine or breast_cancer.")
@click.option("--noise", default="sym:0.5", help="Comma-separated: none, sym:R, asym:R, pairflip:R, instance:R, ...")
@click.option("--method", default="jump,ce", help="Comma-separated: jump, jump-paper, ce, oracle, cleanlab.")
@click.option("--backbone", default="mlp", help="mlp, small-cnn, preact-resnet18, or one of keras.applications.")
@click.option("--epochs", type=COUNT, default=30)
@click.option("--batch-size", type=COUNT, default=128)
@click.option("--optimizer", type=click.Choice(["adam", "sgd"]), default="adam")
@click.option("--head-width", type=COUNT, help="The Hadamard head's width, if not the preset's.")
@click.option("--seeds", type=COUNT, default=1, help="How many seeds to run.")
@click.option("--limit", type=COUNT, help="Train on only the first rows.")
@click.option("--out", type=FOLDER, required=True, help="Where results.csv goes. Finished runs are not repeated.")
def bench(dataset: str, noise: str, method: str, seeds: int, limit: int | None, out: Path, **recipe: Any) -> None:
    """Compare methods on the same noisy labels."""
    load_backend()
    from keras_jump.experiments.bench import bench, summarise
    from keras_jump.experiments.methods import Recipe

    def show(row: dict[str, Any]) -> None:
        click.echo("{noise} {method} seed {seed}: {accuracy:.2%} in {seconds:.0f} s".format(**row), err=True)

    noises, methods = ([part.strip() for part in text.split(",")] for text in (noise, method))
    results = bench(dataset, noises, methods, out, recipe=Recipe(**recipe), seeds=seeds, limit=limit, on_result=show)
    click.echo(summarise(results).to_string(index=False, na_rep="-", float_format="{:.4f}".format))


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
        sys.exit(130)
