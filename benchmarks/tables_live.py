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


def updates() -> str:
    def cell(result: dict) -> str:
        return f"{figures(result, ['ndcg@20'])} in {result['seconds']:.0f} s"

    rows = []
    for name, result in of_kind("update").items():
        model, log = name.split(", ")
        whole = figures(recorded("future")[f"{log}, new, {model}"], ["ndcg@20"])
        rows.append([name, cell(result["stale"]), f"**{cell(result['updated'])}**", whole])
    return markdown(["Model, log", "Trained on 95%", "Then updated", "Trained on all"], rows)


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
