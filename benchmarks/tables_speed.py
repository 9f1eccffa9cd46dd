"""The docs' tables of time and memory."""

from recorded import NOT_RUN, figures, markdown, recorded, sittings


def duration(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:.0f} hours"
    if seconds < 1:
        return f"{seconds * 1e3:.3g} ms"
    return f"{seconds:.0f} s" if seconds >= 100 else f"{seconds:.1f} s"


def kernels() -> str:
    if not (found := recorded("speed")):
        return NOT_RUN
    hop, step, rank = found["hop"], found["step"], found["rank"]
    pairs = [
        ("One hop", hop["graphrec"], "PyG", hop["pyg"]),
        ("A LightGCN step at batch 2,048", step["lightgcn"], "PyG", step["pyg"]),
        ("An NGCF step at batch 2,048", step["ngcf"], "RecBole", step["recbole"]),
        ("Every user's top 20", rank["graphrec"], "implicit", rank["implicit"]),
        ("Every user's top 20", rank["graphrec"], "PyG", rank["pyg"]),
    ]
    rows = [
        [job, duration(ours), peer, duration(theirs), f"{theirs / ours:.1f}"]
        if theirs
        else [job, duration(ours), peer, "not run", ""]
        for job, ours, peer, theirs in pairs
    ]
    least, gathered = (
        f"{hop[key] / 1e6:.0f} MB, which is {hop[key] / hop['graphrec'] / hop['bandwidth']:.0%}"
        for key in ("least_bytes", "gathered_bytes")
    )
    return (
        f"{markdown(['Job', 'graphrec', 'Peer', 'Its time', 'Gain'], rows)}\n\n"
        f"A large copy moves {hop['bandwidth'] / 1e9:.0f} GB/s on this machine. A hop must move "
        f"{least} of that rate. Counting a row for every edge, it moves {gathered}; the cache "
        f"serves many of those rows.\n\n{sittings([found])}"
    )


def gains() -> str:
    if not (found := recorded("speed")):
        return NOT_RUN
    paper, step = found["paper"], found["step"]
    ours = next(p for p in found["race"] if p["model"] == "lightgcn" and p["preset"])
    theirs, kernels_alone = (paper["steps"] * step[key] for key in ("pyg", "lightgcn"))
    recipe, published = f"The paper's {paper['epochs']} epochs", figures(paper, ["recall"])
    rows = [
        ["PyG's", recipe, f"{published}, published", f"{duration(theirs)}, extrapolated", ""],
        [
            "Ours",
            recipe,
            f"{published}, published",
            f"{duration(kernels_alone)}, extrapolated",
            f"{theirs / kernels_alone:.1f}, from the kernels",
        ],
        [
            "Ours",
            f"Our {ours['epochs']} epochs",
            figures(ours, ["recall"]),
            duration(ours["seconds"]),
            f"{kernels_alone / ours['seconds']:.0f} more, from the recipe",
        ],
    ]
    return markdown(["Kernels", "Recipe", "Recall@20", "Training", "Gain"], rows)


def race() -> str:
    if "race" not in (found := recorded("speed")):
        return NOT_RUN
    rows = [
        [
            "implicit's ALS" if point["model"] == "implicit" else f"`{point['model']}`",
            f"{point['epochs'] or ''}{' (preset)' * point['preset']}".strip(),
            figures(point, ["recall"]),
            duration(point["seconds"]),
            duration(point["rank_seconds"]) if point["rank_seconds"] else "not timed",
        ]
        for point in found["race"]
    ]
    header = ["Model", "Epochs", "Recall@20", "Training", "Ranking"]
    return f"{markdown(header, rows)}\n\n{sittings([found])}"


def als() -> str:
    found = {name: row for name, row in recorded("als").items() if name != "beside"}
    if not found:
        return NOT_RUN
    theirs = found["implicit"]["seconds"]
    rows = [
        [name, figures(row, ["recall"]), duration(row["seconds"]), f"{row['seconds'] / theirs:.2f}"]
        for name, row in found.items()
    ]
    header = ["ALS of", "Recall@20", "Reading, training and ranking", "Ratio"]
    return f"{markdown(header, rows)}\n\n{sittings(found.values())}"


def scale() -> str:
    results = sorted(recorded("scale").values(), key=lambda row: row["edges"])

    def stage(name: str) -> list[str]:
        return [
            f"{duration(row[name]['seconds'])}, {row[name]['peak_gb']:.1f} GB" for row in results
        ]

    rows = [
        ["Nodes", *(f"{row['nodes']:,}" for row in results)],
        ["Batch", *(f"{row['batch_size']:,}" for row in results)],
        ["Reading the CSV file", *stage("read")],
        ["Building the model", *stage("build")],
        ["A step", *stage("step")],
        ["Ranking for the sample", *stage("rank")],
    ]
    header = ["Edges", *(f"{row['edges']:,}" for row in results)]
    return f"{markdown(header, rows)}\n\n{sittings(results)}" if results else NOT_RUN


def memory() -> str:
    results = dict(sorted(recorded("memory").items(), key=lambda each: (each[1]["edges"], each[0])))
    rows = [
        [
            *(f"{row[key]:,}" for key in ("edges", "nodes", "processes")),
            "yes" if name.endswith("validating") else "no",
            f"{row['peak_gb']:.2f} GB",
            figures(row, ["recall", "popularity"]),
        ]
        for name, row in results.items()
    ]
    header = ["Edges", "Nodes", "Processes", "Validation", "Peak of the largest"]
    header += ["Recall@20 / popularity's"]
    return f"{markdown(header, rows)}\n\n{sittings(results.values())}" if results else NOT_RUN


def billion(processes: int = 16) -> str:
    """Two sizes give the bytes that an edge adds, and two processes the part that they divide."""
    found = recorded("memory")
    if not found.keys() >= {"30, 1", "30, 2", "100, 1"}:
        return NOT_RUN
    one, two, large = found["30, 1"], found["30, 2"], found["100, 1"]
    whole = 1e9 * (large["peak_gb"] - one["peak_gb"]) / (large["edges"] - one["edges"])
    divided = 2e9 * (one["peak_gb"] - two["peak_gb"]) / one["edges"]
    rows = {
        "One process": whole,
        "The part of that which processes divide": divided,
        "The part that each holds": whole - divided,
        f"Each of {processes} processes": whole - divided + divided / processes,
    }
    header = ["In a step", "Bytes an edge, and so GB for a billion"]
    return markdown(header, ([name, f"{size:.0f}"] for name, size in rows.items()))


def serving() -> str:
    timed = {key: row for key, row in recorded("serving").items() if not key.startswith("history")}
    if not timed:
        return NOT_RUN
    rows = []
    for key, row in timed.items():
        if key.startswith("latency"):
            job, ours, bare = (
                key.replace("latency", "One user's top 20"),
                row["recommend"],
                row["bare"],
            )
            beside = f"{bare:.2f} ms, the bare product and `topk`"
            rows.append([job, f"{ours:.2f} ms", beside, f"{ours / bare:.1f}"])
        elif key.startswith("startup"):
            job, ours = key.replace("startup", "The command `recommend --user`"), row["recommend"]
            beside = f"{row['torch']:.1f} s, `import torch`"
            rows.append([job, f"{ours:.1f} s", beside, f"{ours / row['torch']:.1f}"])
        elif key == "reading":
            ours = f"{row['graphrec']:.1f} s, {row['graphrec_peak_gb']:.1f} GB"
            bare, ratio = (
                f"{row['pandas']:.1f} s, `pandas.read_csv`",
                row["graphrec"] / row["pandas"],
            )
            rows.append(["A CSV of 10 million rows, to a graph", ours, bare, f"{ratio:.1f}"])
    header = ["Job", "graphrec", "Beside", "Ratio"]
    groups = {
        "The lists": [row for key, row in timed.items() if key != "reading"],
        "The CSV": [row for key, row in timed.items() if key == "reading"],
    }
    machines = " ".join(f"{name}: {sittings(group)}" for name, group in groups.items() if group)
    return f"{markdown(header, rows)}\n\n{machines}"


def waiting() -> str:
    results, rows = recorded("waiting"), []
    for name, result in results.items():
        other = "a loaded server" if name.startswith("update") else "a busy process"
        for load, label in (("idle", ""), ("busy", f", beside {other}")):
            if now := result.get(f"now, {load}"):
                earlier = result[f"release, {load}"]
                times = f"{now:.1f} s", f"{earlier:.1f} s", f"{now / earlier:.2f}"
                rows.append([name + label, *times, str(result["turns"])])
    header = ["Work", "Now", "Run format 2's release", "Ratio", "Turns"]
    return f"{markdown(header, rows)}\n\n{sittings(results.values())}".strip()


def auto_lists() -> str:
    results = {name: each for name, each in recorded("waiting").items() if "now, list" in each}

    def cell(result: dict, side: str) -> str:
        if not (milliseconds := result.get(f"{side}, list")):
            return "not run"
        return (
            f"{milliseconds:.1f} ms, {milliseconds / result[f'{side}, health']:.0f} times `/health`"
        )

    rows = [
        [name.removeprefix("list, ").capitalize(), cell(result, "now"), cell(result, "release")]
        for name, result in results.items()
    ]
    header = ["One list of `auto`", "Now", "Run format 2's release"]
    return f"{markdown(header, rows)}\n\n{sittings(results.values())}" if rows else NOT_RUN


def growth() -> str:
    results = sorted(recorded("growth").values(), key=lambda row: row["events"])
    rows = [
        [
            *(f"{row[key]:,}" for key in ("events", "users", "items")),
            f"{duration(row['seconds'])}, {row['seconds'] / row['yardstick']:.1f} Y",
            f"{row['peak_gb']:.1f} GB",
        ]
        for row in results
    ]
    header = ["Events", "Users", "Items", "Time", "Peak memory"]
    return f"{markdown(header, rows)}\n\n{sittings(results)}" if rows else NOT_RUN


def libraries() -> str:
    results, rows = recorded("libraries"), []
    for name, result in sorted(results.items(), key=lambda each: each[1]["seconds"]):
        library, model = name.split(", ")
        rows.append(
            [
                f"{library} {result.get('version', '')}".strip(),
                f"`{model}`" + (f", {result['setting']}" if "setting" in result else ""),
                figures(result, ["recall@20", "ndcg@20"]),
                duration(result["seconds"]),
            ]
        )
    header = ["Library", "Model", "Recall / NDCG@20", "From the file to all lists"]
    return f"{markdown(header, rows)}\n\n{sittings(results.values())}" if rows else NOT_RUN


def gpu() -> str:
    rows = [
        [
            f"`{job.replace('{data}/', '')}`",
            figures(result["metrics"], list(result["metrics"])),
            *(duration(result[key]) for key in ("seconds", "without_imports")),
            result["gpu"],
        ]
        for job, result in recorded("gpu").items()
    ]
    header = ["`graphrec train`", "Recall or HR / NDCG", "The whole command", "Less imports", "GPU"]
    return markdown(header, rows) if rows else "Not run."
