"""`graphrec models` and `graphrec data`."""

from typing import Any

import graphrec
from graphrec.settings.data import DataOptions
from graphrec_cli import options as o
from graphrec_cli.options import argument, with_flags
from graphrec_cli.reports import print_inspection
from graphrec_cli.terminal import note, print_json, print_table, say, showing_progress


@with_flags(
    argument("model", str | None, "[MODEL]", "Show its settings. Your own is file.py:Class.", None)
)
def models(as_json: bool, model: str | None = None) -> None:
    """List the models, or the settings of one."""
    from graphrec.models.registry import describe_model

    found: Any = describe_model(model) if model else graphrec.list_models()
    if as_json:
        print_json(found)
    elif model:
        print_table(["setting", "meaning"], found["settings"].items())
    else:
        print_table(["model", "about"], ((each["name"], each["about"]) for each in found))


@with_flags()
def list_data(as_json: bool) -> None:
    """List the named data sets."""
    from graphrec.data.named.catalogue import list_datasets

    datasets = list_datasets()
    if as_json:
        print_json(datasets)
    else:
        print_table(list(datasets[0]), (list(each.values()) for each in datasets))


@with_flags(argument("name", str, "NAME", "See: graphrec data list"))
def fetch(name: str, as_json: bool) -> None:
    """Download and check a named data set."""
    from graphrec.data.named import download
    from graphrec.data.named.catalogue import find_entry

    with showing_progress() as progress:
        fetched = download.fetch(find_entry(name), progress)
    if fetched["differs_from_published"]:
        note("Warning: these files differ from the published ones. Delete them to fetch again.")
    if as_json:
        print_json(fetched)
    else:
        say(fetched["folder"] or f"{name} is synthetic, and needs no download.")


@with_flags(argument("source", list[str], "NAME|FILE...", o.SOURCES), o.data_flags("inspect"))
def inspect(source: list[str], as_json: bool, **options: Any) -> None:
    """Show how data is read and what it holds."""
    from graphrec.data import inspection

    with showing_progress() as progress:
        found = inspection.inspect(o.source(source), DataOptions.parsed(options), progress)
    (print_json if as_json else print_inspection)(found)
