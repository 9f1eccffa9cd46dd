"""The commands by name, and the way that every one of them ends."""

import io
import re
import shlex
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import graphrec
from graphrec.errors import Speller, spelling_options
from graphrec.passwords import has_password, mask_error
from graphrec.settings.base import RankingSettings
from graphrec.settings.fields import specs
from graphrec_cli import catalogue, comparing, serving, training
from graphrec_cli.cores import share_the_cores
from graphrec_cli.terminal import fail, logging_to_stderr, warn

_TRAINING = ("train", "update", "rollback", "bench", "tune")
_TAKE_URLS = ("dataset", "source", "file", "test", "valid", "events", "query")
_WEB_ADDRESS = re.compile(r"(?i)(^|=)https?://")  # which may well be an item's id


@contextmanager
def _masking_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        mask_error(error)
        raise


class Root(TyperGroup):
    """Typer's usage errors quote the arguments, and a crash may too. Neither shows a password."""

    parse_args = _masking_errors()(TyperGroup.parse_args)
    invoke = _masking_errors()(TyperGroup.invoke)


class Command(TyperCommand):
    """What all commands share: no flag is dropped in silence, and a failure ends in a message."""

    @property
    def flags(self) -> set[str]:
        return {flag for each in self.params for flag in each.opts if flag.startswith("--")}

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for each, count in Counter(given).items():
            if count > 1 and not (each.multiple or getattr(each, "is_flag", False)):
                warn(f"{each.opts[0]} takes one value, so only the last of its {count} is used.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> None:
        """Exit with 2 for wrong usage and 1 for any other failure."""
        if self.name in _TRAINING:
            share_the_cores()
        train = ctx.find_root().command.commands["train"]
        with logging_to_stderr(), spelling_options(speller_for(self.flags, train.flags)):
            try:
                self._refuse_misplaced_urls(ctx.params)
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

    def _refuse_misplaced_urls(self, values: dict[str, Any]) -> None:
        """Stop a password before it is split at a comma, stored in a run or printed as an id."""
        for parameter in (each for each in self.params if each.name not in _TAKE_URLS):
            given, flag = values.get(str(parameter.name)), parameter.opts[0]
            for text in map(str, given if isinstance(given, list | tuple) else [given]):
                if has_password(text) and not _WEB_ADDRESS.search(text):
                    raise graphrec.UsageError(
                        f"{flag if flag in self.flags else flag.upper()} takes no database URL, "
                        f"and got {text}. Check the order of the arguments."
                    )


def speller_for(here: Collection[str], of_train: Collection[str]) -> Speller:
    """Spell options for a command with the flags `here`.

    An option that the command cannot take is advice about training, and is marked as that.
    """

    def spell(name: str, value: Any) -> str:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        text = "..." if value in (..., "...") else shlex.quote(text)
        flag = ("--no-" if value is False else "--") + name.replace("_", "-")
        as_flag = flag if value is None or isinstance(value, bool) else f"{flag} {text}"
        as_setting = name + ("" if value is None else f"={text}")
        if flag in here:
            return as_flag
        if flag in of_train and name not in specs(RankingSettings):
            return f"{as_flag} (of graphrec train)"
        if "--set" in here:
            return f"--set {as_setting}"
        return f"{as_flag if flag in of_train else f'--set {as_setting}'} (of graphrec train)"

    return spell


def show_version(asked: bool) -> None:
    if asked:
        print(f"graphrec {graphrec.__version__}")
        raise typer.Exit


app = typer.Typer(
    cls=Root,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_VERSION = typer.Option("--version", callback=show_version, help="Show the version and exit.")


@app.callback()
def root(version: Annotated[bool, _VERSION] = False) -> None:
    """Recommendation on graphs. Start with: graphrec train ngcf"""


_COMMANDS = [training.train, training.evaluate, training.update, training.rollback]
_COMMANDS += [serving.recommend, serving.similar, serving.explain, serving.predict]
_COMMANDS += [serving.export, serving.serve, serving.outcomes]
_COMMANDS += [comparing.bench, comparing.tune, catalogue.models]
for _command in _COMMANDS:
    app.command(cls=Command)(_command)
data_app = typer.Typer(help="List, download and inspect data.", no_args_is_help=True)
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
