"""Results and data summaries, for people."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from graphrec.wording import amount, counted, data_name, date_text, in_plain_words, measured_on
from graphrec_cli.terminal import print_table, say

_SHOWN_CHECKS = 7


def _sizes(dataset: dict[str, Any], rows: str = "interactions") -> str:
    sizes = {"users": dataset["users"], "items": dataset["items"], rows: dataset["interactions"]}
    return ", ".join(f"{count:,} {name}" for name, count in sizes.items() if count)


def _pairs_name(report: Mapping[str, Any]) -> str:
    """Under a target, a run's size counts only the pairs of those kinds."""
    return f"{' or '.join(report['protocol'].get('target', ()))} interactions".strip()


def _choices(chosen: dict[str, Any]) -> Iterator[str]:
    rest = dict(chosen)
    if ranking := rest.pop("ranking", None):
        best, alone = rest.pop("best_signal", None), rest.pop("best_signal_ndcg", None)
        blend = rest.pop("blend_ndcg", None)
        yield "Chose a blend of all signals." if ranking == "blend" else f"Chose only '{ranking}'."
        if blend is not None:
            yield (
                f"On validation the blend has NDCG@20 {blend:.4f}, and the best signal, '{best}', "
                f"{alone:.4f}."
            )
    for name, value in rest.items():
        shown = f"{value:g}" if isinstance(value, float) else value
        if name.endswith("half_life") and 0 < value < 1 / 6:
            shown = f"{value * 24 * 60:.3g} minutes"
        elif name.endswith("half_life"):
            shown = f"{shown} days" if value else "endless: no event fades"
        yield f"The {name.replace('half_life', 'half-life').replace('_', ' ')} is {shown}."


def print_report(report: Mapping[str, Any]) -> None:
    dataset, protocol, training = report["dataset"], report["protocol"], report["training"]
    sizes = _sizes(dataset, "rows" if "rows" in protocol else _pairs_name(report))
    say(f"{report['model']} on {data_name(dataset)}: {sizes}")
    say(f"{measured_on(protocol)}; seed {protocol['seed']}")
    print()

    columns = {report["model"]: report["metrics"]}
    columns |= {name.replace("_", " "): figures for name, figures in report["baselines"].items()}
    if report["new_user_metrics"]:
        columns[f"{protocol['new_users']:,} new users, by fallback"] = report["new_user_metrics"]
    rows = (
        [name, *(figures.get(name, "") for figures in columns.values())]
        for name in report["metrics"]
    )
    print_table(["sampled" if protocol["ranking"] == "sampled" else "", *columns], rows)
    print()
    if report.get("metrics_by_familiarity"):
        _print_familiarity(report)

    for name, (low, high) in islice(report.get("intervals", {}).items(), 1):
        say(f"The 95% interval of {report['model']}'s {name} is {low:.4f} to {high:.4f}.")
    for source, figures in report["published"].items():
        say(f"Published: {', '.join(f'{k} {v:.4f}' for k, v in figures.items())} for {source}")
    if protocol.get("unknown_items"):
        say(f"{protocol['unknown_items']:,} held-out items are new to the model.")
    if protocol.get("skipped_users"):
        say(f"{protocol['skipped_users']:,} users have nothing held out, and are not counted.")
    for field, counts in report.get("unknown_values", {}).items():
        say(f"Held-out {field!r}: {counts['blank']:,} blank, {counts['unseen']:,} unseen.")
    if training["epochs"]:
        say(f"Kept epoch {training['kept_epoch']} of {training['epochs']}.")
    for sentence in _choices(training.get("chosen", {})):
        say(sentence)
    if protocol["before_refit"] and report.get("update", {}).get("number"):
        say("The figures are from the training, and predate the run's updates.")
    elif protocol["before_refit"]:
        say("The figures are from before the refit; the saved model then learned from all rows.")
    say(f"Took {report['seconds']:.1f} s. Run: {report['run'] or 'not saved'}")
    print()
    say(in_plain_words(report["metrics"], report["baselines"], protocol))


def _print_familiarity(report: Mapping[str, Any]) -> None:
    """Show apart the held-out items that their user had visited, since those are far easier."""
    parts = {report["model"]: report["metrics_by_familiarity"]} | report["baselines_by_familiarity"]
    k = report["protocol"]["k"][0]
    rows = (
        [f"{metric} on {part} items", *(each[part][metric] for each in parts.values())]
        for part in report["metrics_by_familiarity"]
        for metric in (f"recall@{k}", f"ndcg@{k}")
    )
    print_table(["", *(name.replace("_", " ") for name in parts)], rows)
    print()


def print_update(report: Mapping[str, Any]) -> None:
    update = report["update"]
    causes = ", ".join(f"{count:,} {cause}" for cause, count in update["dropped"].items())
    say(
        "Of {rows:,} rows: {added_rows:,} added, {known_rows:,} known already, "
        "{dropped_rows:,} left out".format(**update)
        + (f" ({causes})." if causes else ".")
    )
    by_any_kind = ", by any kind of event" if report["protocol"].get("target") else ""
    say(f"New: {update['new_users']:,} users and {update['new_items']:,} items{by_any_kind}.")
    if update["forgotten_users"]:
        say(f"Users forgotten: {update['forgotten_users']:,}.")
    if update["changed"] and update["checks"][-1]["metrics"]:
        _print_checks(report["model"], update["checks"][-_SHOWN_CHECKS:])
    if update.get("dry_run"):
        say("This was a dry run, so nothing is changed.")
    elif update["changed"]:
        say(f"{report['model']} now has {_sizes(report['dataset'], _pairs_name(report))}.")
    else:
        say("Nothing is new, so the model is unchanged.")
    say(f"Took {report['seconds']:.1f} s. Run: {report['run']}")


def _print_checks(model: str, checks: list[dict[str, Any]]) -> None:
    latest = checks[-1]
    name = next((name for name in latest["metrics"] if name.startswith("ndcg")), "auc")
    say(f"{name} on each update's new rows, before they were learned:")
    rivals = [rival for rival, figures in latest["baselines"].items() if name in figures]
    rows = (
        [
            date_text(check["date"]),
            *(f"{check[count] or 0:,}" for count in ("rows", "users")),
            check["metrics"].get(name, ""),
            *(check["baselines"].get(rival, {}).get(name, "") for rival in rivals),
        ]
        for check in checks
    )
    print_table(["UTC", "rows", "users", model, *(r.replace("_", " ") for r in rivals)], rows)


def print_rollback(report: Mapping[str, Any]) -> None:
    number = report.get("update", {}).get("number", 0)
    state = f"as update {number} left it" if number else "as it was trained"
    say(f"{report['run']} is back {state}: {_sizes(report['dataset'], _pairs_name(report))}.")


def print_outcomes(report: Mapping[str, Any]) -> None:
    if report["first_list"]:
        span = " to ".join(date_text(report[key]) for key in ("first_list", "last_list"))
        say(f"Lists from {span} UTC. A hit is an event on a listed item within {report['window']}.")
        if against := report["against"]:
            say(f"Arm b is {against}, for {100 * report['share']:g}% of users. The rest got arm a.")
        print()
        header = ["", "users", "lists", "hit rate", "events per user", "value per user"]
        print_table(header, _outcome_rows(report))
        print()
    if count := report["users_in_both_arms"]:
        say(f"Guests who changed arms by logging in count for their first arm: {count:,}.")
    if count := report["anonymous_lists"]:
        say(f"Not counted: {counted(count, 'list')} for visitors with no id.")
    if count := report["other_lists"]:
        say(f"Not counted: {counted(count, 'list')} from outside this test.")
    say(report["summary"])


def _outcome_rows(report: Mapping[str, Any]) -> Iterator[list[str]]:
    forms: dict[str, Callable[[float], str]] = {"hit_rate": "{:.2%}".format}
    forms |= dict.fromkeys(("events_per_user", "value_per_user"), amount)

    def row(label: str, found: Mapping[str, Any]) -> list[str]:
        figures = ["" if found[name] is None else form(found[name]) for name, form in forms.items()]
        return [label, f"{found['users']:,}", f"{found['lists']:,}", *figures]

    arms, differences = report["arms"], report["difference"]
    yield from (row(name, arm) for name, arm in arms.items())
    if differences and all(each["interval"] for each in differences.values()):
        found = [(form, differences[name]) for name, form in forms.items()]
        yield ["a - b", "", "", *(form(each["estimate"]) for form, each in found)]
        yield ["95% interval", "", "", *(" to ".join(map(f, of["interval"])) for f, of in found)]
    for surface in sorted({surface for arm in arms.values() for surface in arm["surface"]}):
        for name, arm in arms.items():
            if surface in arm["surface"]:
                yield row(f"{name}, {surface}", arm["surface"][surface])


def print_inspection(found: dict[str, Any]) -> None:
    say(f"{data_name(found)}: {_sizes(found)}")
    if "guest_baskets" in found:
        say(f"{counted(found['guest_baskets'], 'basket')} of guests count as users below.")
    if "fields" in found:
        say(f"{found['labelled_rows']:,} labelled rows of {', '.join(found['fields'])}")
    if "test_interactions" in found:
        say(f"{found['test_interactions']:,} are the test part. What follows is of the rest.")
    if reading := found.get("reading"):
        guess = f", with no header, guessed to be {reading['guess']}" if reading["guess"] else ""
        say(f"Read as {reading['format']}{guess}")
        say("Columns: " + ", ".join(f"{r} = {name!r}" for r, name in reading["columns"].items()))
        say(f"Rows: {reading['summary']}")
        print()
        rows = found["first_rows"]
        cells = ([f"{v:g}" if isinstance(v, float) else v for v in row.values()] for row in rows)
        print_table(list(rows[0]), cells)
    if not found["users"]:
        return
    print()
    degrees = {"items a user": found["user_degree"], "users an item": found["item_degree"]}
    spreads = ([name, *(f"{round(v, 1):,}" for v in of.values())] for name, of in degrees.items())
    print_table(["", *found["user_degree"]], spreads)
    print()
    if found["time_span"]:
        say("Times: from {} to {}".format(*found["time_span"]))
    say(f"Density: {found['density']:.3%}")
    count, share = (found["components"][key] for key in ("count", "largest_share"))
    say(f"Connected components: {count:,}; the largest has {share:.1%} of the nodes")
