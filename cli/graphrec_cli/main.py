"""The commands by name, and the way that every one of them ends."""

import io
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import graphrec
from graphrec.errors import spelling_options
from graphrec.passwords import mask_error
from graphrec_cli import catalogue, comparing, deploying, serving, training
from graphrec_cli.misplaced import refuse_misplaced_urls
from graphrec_cli.spelling import flags_of, speller_for
from graphrec_cli.terminal import fail, logging_to_stderr, warn


@contextmanager
def _masking_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        mask_error(error)
        raise


class Root(TyperGroup):
    """Typer's usage errors quote the arguments, and a crash may too. Neither shows a password."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _masking_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _masking_errors():
            return super().invoke(ctx)


app = typer.Typer(
    cls=Root,
    help="Recommendation on graphs. Start with: graphrec train ngcf",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
data_app = typer.Typer(help="List, download and inspect data.", no_args_is_help=True)


class Command(TyperCommand):
    """What all commands share: no flag is dropped in silence, and a failure ends in a message."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for each, count in Counter(given).items():
            if count > 1 and not (each.multiple or getattr(each, "is_flag", False)):
                warn(f"{each.opts[0]} takes one value, so only the last of its {count} is used.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> None:
        """Exit with 2 for wrong usage and 1 for any other failure."""
        train = ctx.find_root().command.commands["train"]
        with logging_to_stderr(), spelling_options(speller_for(flags_of(self), flags_of(train))):
            try:
                refuse_misplaced_urls(self, ctx.params)
                super().invoke(ctx)
            except graphrec.GraphrecError as error:
                fail(str(error), 2 if isinstance(error, graphrec.UsageError) else 1)
            except (BrokenPipeError, typer.Exit):
                raise  # for the first, the reader has left, as `head` does, and Typer ends quietly
            except OSError as error:
                fail(f"{error}. Check the path, its permissions and the free space.")
            except KeyboardInterrupt:
                fail("Interrupted.")
            except (MemoryError, RuntimeError) as error:
                from graphrec.ops.machine import explain_failure

                if (message := explain_failure(error)) is None:
                    raise
                fail(message)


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
    deploying.update,
    deploying.rollback,
    deploying.serve,
    comparing.bench,
    comparing.tune,
    catalogue.models,
):
    app.command(cls=Command)(_command)
data_app.command("list", cls=Command)(catalogue.list_data)
data_app.command(cls=Command)(catalogue.fetch)
data_app.command(cls=Command)(catalogue.inspect)
app.add_typer(data_app, name="data")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A terminal keeps its own encoding, and spells out what that lacks.
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    app(prog_name="graphrec")
