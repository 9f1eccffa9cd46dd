"""The docs' tables of `serve` and `update`."""

from recorded import figures, markdown, recorded, sittings


def of_kind(kind: str) -> dict[str, dict]:
    parts = ((name.partition(", "), result) for name, result in recorded("live").items())
    return {rest: result for (first, _, rest), result in parts if first == kind}


def load() -> str:
    results, rows = of_kind("load"), []
    for name, result in results.items():
        health, lists = result["health"]["per_second"], result["recommend"]
        rows.append(
            [
                name,
                f"**{lists['per_second']:,.0f}**, 1/{health / lists['per_second']:.1f} of health's",
                f"{lists['median_ms']:.0f} ms, {lists['p99_ms']:.0f} ms",
                *(f"{result[kind]['median_ms']:.1f} ms" for kind in ("known", "fresh", "history")),
                f"{result['health alone']['median_ms']:.2f} ms",
            ]
        )
    header = ["Run", "`GET /recommend` a second", "Median, p99"]
    header += ["A known user", "With 3 fresh events", "A `history` of 10", "`/health`"]
    return f"{markdown(header, rows)}\n\n{sittings(results.values())}".strip()


def nightly() -> str:
    rows = []
    for name, result in recorded("nightly").items():
        log, model = name.split(", ")
        fresh = recorded("future")[f"{log}, new, {model}"]["ndcg@20"]
        found = {"stale": result["never updated"], "updated": result["updated"], "fresh": fresh}
        stale, updated, trained = (figures(found, [each]) for each in found)
        accepted = f"{result['accepted']} of {result['accepted'] + len(result['refused'])}"
        share = f"{result['updated'] / fresh:.0%}"
        rows.append([f"`{log}`", f"`{model}`", accepted, stale, f"**{updated}**", trained, share])
    header = ["Log", "Model", "Accepted", "Never updated", "Updated", "Fresh", "Updated / fresh"]
    return markdown(header, rows)


def endurance() -> str:
    rows = [
        [
            f"{result['kills']} kills during 8 streams of posts, {store}",
            f"{result['lost']} of {result['acknowledged']:,} acknowledged events lost",
        ]
        for store, result in of_kind("kills").items()
    ]
    for name, result in of_kind("memory").items():
        sizes = list(result["mb_after_requests"].items())
        shown = (sizes[0], sizes[len(sizes) // 2], sizes[-1])
        steps = (f"{size:,.0f} MB after {int(count):,}" for count, size in shown)
        rows.append([f"Memory over many requests; {name}", "; ".join(steps)])
    return markdown(["Trial", "Outcome"], rows)


def recording() -> str:
    results, rows = of_kind("lists"), []
    for name, result in results.items():
        plain, recorded_too = result["plain"], result["recording"]
        cost = f"{1 - recorded_too / plain:.1%}"
        rows.append([*name.rsplit(", ", 1), f"{plain:,.0f}", f"{recorded_too:,.0f}", cost])
    header = ["Run", "Store", "Lists a second", "With `--log-lists`", "Cost"]
    return f"{markdown(header, rows)}\n\n{sittings(results.values())}".strip()


def coverage() -> str:
    rows = []
    for result in of_kind("coverage").values():
        value = result["value_per_user"]
        covered = (result[name]["covered"] for name in ("hit_rate", "events_per_user"))
        rows.append(
            [
                *(f"{result[name]:,}" for name in ("tests", "users")),
                f"{result['share']:g}",
                " / ".join(f"{share:.1%}" for share in (*covered, value["covered"])),
                f"{value['truth']:.3f}; {value['mean_estimate']:.3f}",
                f"{result['a']:.1%} / {result['b']:.1%}",
            ]
        )
    header = ["Tests", "Users", "Share", "Intervals that hold the truth: hit rate / events / value"]
    return markdown([*header, "a − b in value: true; mean estimate", "a / b called ahead"], rows)


def outcomes() -> str:
    results = of_kind("outcomes")
    rows = [
        [
            store,
            *(f"{result[name]:,}" for name in ("lists", "events")),
            f"{result['seconds']:.0f} s",
            f"{result['peak_gb']:.2f} GB",
        ]
        for store, result in results.items()
    ]
    header = ["Store", "Lists", "Events", "The whole command", "Its peak memory"]
    return f"{markdown(header, rows)}\n\n{sittings(results.values())}".strip()
