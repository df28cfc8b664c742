"""The commands for researchers."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .startup import load_backend

FOLDER = click.Path(file_okay=False, path_type=Path)
COUNT = click.IntRange(min=1)
STUDIES = "disagreement initial-table refresh-rate temperature ablation code-length threshold jump-step selection"
STUDIES += " ingredients short-runs"
DATASETS = "An .npz file; a TFDS name; digits, wine or breast_cancer; or clothing1m, food101n, webvision or animal10n"
METHODS = (
    "Comma-separated: jump, jump-semi, jump-paper, ce, oracle, decoupling, co-teaching, co-teaching-plus, pencil, "
    "sprl, fine, topofilter, dividemix, dividemix-one-net-test, dividemix-no-co-training, j-co-teaching, j-dividemix, "
    "plain, cleanlab, or a .py file. Add options as NAME:OPTION=VALUE."
)
TABLE_METHODS = "For a table: train and cleanlab (the default), jump, plain-early-stopping."


def _listed(context: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",")]


def run_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--limit", type=COUNT, help="Train on only this many rows."),
        click.option("--seeds", type=COUNT, default=1, help="How many seeds to run."),
        click.option("--dtype", type=click.Choice(["float32", "bfloat16"]), help="Default: the faster here."),
        click.option(
            "--average-weights", is_flag=True, default=None, help="Let every method predict with averaged weights."
        ),
        click.option(
            "--validate", is_flag=True, default=None, help="For tuning: score on training rows that are set aside."
        ),
        click.option("--head-width", type=COUNT, help="The Hadamard head's width, if not the preset's."),
        click.option(
            "--augment", type=click.Choice(["none", "weak", "blended"]), help="Default: none, or the recipe's."
        ),
        click.option("--optimizer", type=click.Choice(["adam", "sgd"]), help="Default: each method's own."),
        click.option("--batch-size", type=COUNT, help="Default: 128, or the recipe's."),
        click.option("--epochs", type=COUNT, help="Default: 30, or the recipe's."),
        click.option("--backbone", help="mlp (the default), small-cnn, [preact-]resnet18, or a Keras application."),
        click.option("--recipe", help="The paper's settings for a data set (a named set's default), short or none."),
    ):
        command = option(command)
    return command


def _announce(row: dict[str, Any]) -> None:
    outcome = "failed: {error} See {folder}/log.txt" if "error" in row else "{accuracy:.2%} in {seconds:.0f} s"
    click.echo(("{noise} {method} seed {seed}: " + outcome).format(**row), err=True)


def _show(table: Any) -> None:
    """Prints shares as percentages, each with its deviation, and leaves out the empty columns."""
    table = table.dropna(axis=1, how="all").copy()
    for name in table.select_dtypes("float"):
        if name.endswith("_deviation"):
            spreads = table.pop(name).map(lambda value: "" if math.isnan(value) else f" ± {100 * value:.2f}")
            table[name.removesuffix("_deviation")] += spreads
        else:
            share = table[name].max() <= 1 and not re.search("second|loss|work|_mb", name)
            form = "{:.2%}" if share else "{:.2f}" if table[name].max() < 10 else "{:.1f}"
            table[name] = ["-" if math.isnan(value) else form.format(value) for value in table[name]]
    click.echo(table.to_string(index=False))


@click.command()
@click.option("--dataset", required=True, help=f"A CSV, TSV or Parquet table. {DATASETS}, as NAME:FOLDER.")
@click.option(
    "--noise",
    "noises",
    callback=_listed,
    help="Comma-separated: none, sym:0.5 (the default), asym:R, ... For a table: none, flip:R, or a column.",
)
@click.option("--method", "methods", callback=_listed, help=f"{METHODS} Default: jump,ce. {TABLE_METHODS}")
@click.option("--label-column", help="For a table: its true labels. Default: the column named label, class or target.")
@run_options
@click.option("--out", type=FOLDER, required=True, help="Where the results go. Finished runs are not repeated.")
def bench(**arguments: Any) -> None:
    """Compare methods on the same noisy labels."""
    load_backend()
    from keras_jump.experiments.bench import bench, summarise

    results = bench(on_result=_announce, **arguments)
    _show(summarise(results))
    if failed := results["error"].notna().sum():
        raise click.ClickException(f"{failed} of {len(results)} runs failed. The same command tries them again.")


@click.command(epilog=f"NAME is one of: {', '.join(STUDIES.split())}.")
@click.argument("name", type=click.Choice(STUDIES.split()), metavar="NAME")
@click.option("--scale", type=click.Choice(["quick", "paper"]), default="quick", help="For a CPU, or for a GPU.")
@click.option("--dataset", help="As for bench. Default: fashion_mnist, or cifar10 at the paper's scale.")
@click.option("--noise", "noises", callback=_listed, help="As for bench. Default: the study's.")
@run_options
@click.option("--out", type=FOLDER, default="keras-jump-study", help="Where the table and the plot go.")
def study(**arguments: Any) -> None:
    """Repeat one of the paper's studies, or ablate the default, as a table and a plot."""
    load_backend()
    from keras_jump.experiments.studies import study

    _show(study(on_result=_announce, **arguments))
    click.echo("Wrote {0}.csv and {0}.png.".format(arguments["out"] / arguments["name"]))


@click.command()
@click.option("--dataset", default="random", help="As for bench. `random` has the shapes and recipe of CIFAR-10.")
@click.option("--noise", default="sym:0.5")
@click.option("--method", "methods", callback=_listed, help="As for bench. jump:trusted=SHARE fixes the share trusted.")
@run_options
@click.option("--out", type=FOLDER, help="Keep the runs' files here.")
@click.option(
    "--interfaces", is_flag=True, help="Instead, time each way in and out, at --limit rows and ten times that."
)
def speed(methods: list[str] | None, interfaces: bool, **arguments: Any) -> None:
    """Time methods side by side, each in a process of its own."""
    load_backend()
    from keras_jump.experiments.scaling import scaling
    from keras_jump.experiments.speed import METHODS, speed

    if interfaces:
        _show(scaling(arguments["limit"] or 10_000))
    else:
        _show(speed(methods=methods or METHODS, on_result=_announce, **arguments))


@click.command()
def check_gpu() -> None:
    """Check that training runs on the GPU, and agrees with the CPU."""
    load_backend()
    from keras_jump.experiments.device_check import check_device

    for name, finding in check_device().items():
        click.echo(f"{name + ':':<8}{finding}")
