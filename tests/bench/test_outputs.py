from base64 import b64decode
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import graphrec
from graphrec.bench.layout import Sheet, sheets
from graphrec.bench.markup import markdown
from helpers import write

NAME = r"<script>x</script> *a* _b_ [c](d) `e` | $f$ & \input{g} 5% #1 ~^ &amp;"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_in_markdown():
    text = markdown(Sheet(NAME, "", ["model", "recall@20"], [[NAME, "< .001"]], [NAME]))
    page = Page(MarkdownIt("commonmark").enable("table").render(text))
    assert page.texts.count(NAME) == 3
    assert {tag for tag, _ in page.tags} == {"h2", "table", "thead", "tbody", "tr", "th", "td", "p"}


@pytest.mark.usefixtures("in_process")
def test_names_stay_text_in_latex(log):
    graphrec.benchmark(dataset=log, models=r"pop 'name=[1] a_b & \input{g} 5%'")
    text = Path("bench/shop/results.tex").read_text()
    assert "\n" + r"{[}1] a\_b \& \textbackslash{}input\{g\} 5\% & ." in text
    assert r"\input" not in text


@pytest.mark.usefixtures("in_process", "with_plots")
def test_the_page_stands_alone_with_its_plots_and_keeps_names_as_text(log):
    table = f"title = '{NAME}'\ndatasets = ['{log}']\nmodels = ['pop', 'mf epochs=3']"
    Path(log).write_text(Path(log).read_text() + "u1,bike-1\nu1,bike-2\n")
    graphrec.benchmark(write("mine.toml", f"about = '{NAME}'\n[[table]]\n{table}"))
    page = Page(Path("bench/mine/results.html").read_text("utf-8"))
    assert {NAME, f"{NAME}: shop.csv"} <= set(page.texts)
    assert not {"script", "link", "a"} & {tag for tag, _ in page.tags}
    images = {found["alt"]: found["src"] for tag, found in page.tags if tag == "img"}
    assert {"Accuracy against time", "Accuracy by activity", "Learning curves"} <= set(images)
    assert all(b"<svg" in b64decode(source.partition(",")[2]) for source in images.values())


@pytest.mark.usefixtures("in_process")
def test_a_published_figure_stands_beside_ours_with_the_difference(monkeypatch):
    theirs = {"A paper": {"recall@20": 0.25, "ndcg@20": 0.0625}}
    monkeypatch.setattr("graphrec.bench.planning.published_for", lambda *_: theirs)
    bench = graphrec.benchmark(models="pop")
    recall, ndcg = bench.results[["recall@20", "ndcg@20"]].iloc[0]
    differences = f"({recall - 0.25:+.4f} / {ndcg - 0.0625:+.4f})".replace("0.", ".")
    assert sheets(bench.report)[0].rows[0][-1] == f".2500 / .0625 {differences}: A paper"
    assert bench.results["recall@20 difference"][0] == recall - 0.25
