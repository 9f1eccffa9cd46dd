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
            ]
        )
    header = ["Run", "`GET /recommend` a second", "Median, p99"]
    header += ["A known user", "With 3 fresh events", "A `history` of 10"]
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
