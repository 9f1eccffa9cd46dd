"""The commands by name, and the way that every one of them ends."""

import functools
import inspect
import io
import shlex
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

import graphrec
from graphrec.errors import Speller, spelling_options
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import specs
from graphrec_cli import catalogue, comparing, serving, training
from graphrec_cli.terminal import fail, logging_to_stderr

app = typer.Typer(
    help="Recommendation on graphs. Start with: graphrec train ngcf",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
data_app = typer.Typer(help="List, download and inspect data.", no_args_is_help=True)
_OF_TRAIN = ("k", "refit", "resume", "overwrite", "out", "test", "model", "preset", "dataset")


def speller_for(command: Callable[..., None]) -> Speller:
    """Name an option by its flag, or if it is a model's setting with no flag here, by --set."""
    flags = {*inspect.signature(command).parameters, *specs(DataOptions), *_OF_TRAIN}

    def spell(name: str, value: Any) -> str:
        text = (
            "..."
            if value in (..., "...")
            else shlex.quote(str(value).lower() if isinstance(value, bool) else str(value))
        )
        if name not in flags:
            return f"--set {name}" + ("" if value is None else f"={text}")
        flag = ("--no-" if value is False else "--") + name.replace("_", "-")
        return flag if value is None or isinstance(value, bool) else f"{flag} {text}"

    return spell


def with_plain_errors(command: Callable[..., None]) -> Callable[..., None]:
    """Exit with 2 for wrong usage and 1 for any other failure, and a message for a traceback."""

    @functools.wraps(command)
    def run(*args: Any, **kwargs: Any) -> None:
        try:
            with logging_to_stderr(), spelling_options(speller_for(command)):
                command(*args, **kwargs)
        except graphrec.GraphrecError as error:
            fail(str(error), 2 if isinstance(error, graphrec.UsageError) else 1)
        except BrokenPipeError:
            raise  # the reader has left, as `head` does, and Typer ends quietly
        except OSError as error:
            fail(f"{error}. Check the path, its permissions and the free space.")
        except KeyboardInterrupt:
            fail("Interrupted.")
        except (MemoryError, RuntimeError) as error:
            if not (isinstance(error, MemoryError) or "memory" in str(error)):
                raise
            fail("Out of memory. Lower --batch-size or --dim, or raise --min-count.")

    return run


def show_version(asked: bool) -> None:
    if asked:
        print(f"graphrec {graphrec.__version__}")
        raise typer.Exit


@app.callback()
def before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


for _command in (
    training.train,
    training.evaluate,
    serving.recommend,
    serving.similar,
    serving.explain,
    serving.predict,
    serving.export,
    comparing.bench,
    comparing.tune,
    catalogue.models,
):
    app.command()(with_plain_errors(_command))
data_app.command("list")(with_plain_errors(catalogue.list_data))
data_app.command()(with_plain_errors(catalogue.fetch))
data_app.command()(with_plain_errors(catalogue.inspect))
app.add_typer(data_app, name="data")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII locale must not fail on an id
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="graphrec")
