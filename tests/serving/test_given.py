"""Nothing that is given to a run is ignored."""

import pytest

import graphrec
from commands import call, call_json
from helpers import frame, write

LOG = frame("u1:a u2:a,b,c u3:a,b,d u4:b,c")


@pytest.fixture
def run():
    return graphrec.train("itemknn", LOG, out="run")


def items(line):
    return {row["item"]: row.get("title") for row in call_json(line)}


def test_titles_with_an_unusual_separator_need_no_flag(run):
    write("films.dat", "a::Alpha, The (1990)::Drama\nb::Beta: Two::War|Epic\nc::C::X\nd::D::X\n")
    assert items("recommend run --user u1 --titles films.dat")["b"] == "Beta: Two"
    assert items("similar run --item b --titles films.dat")["a"] == "Alpha, The (1990)"


def test_a_title_comes_from_the_rows_that_were_kept():
    rows = ["u1,a,MUG,1", "u2,a,MUG,1", "u2,b,bowl,1", "u3,b,RED BOWL,2", "u4,b,RED BOWL,1"]
    rows += ["u3,a,MUG,1", *["u4,b,smashed,-1"] * 3]
    write("log.csv", "\n".join(["customer,sku,description,quantity", *rows]))
    graphrec.train("pop", "log.csv", out="run")
    assert items("recommend run --user u1 --titles log.csv") == {"b": "RED BOWL"}


def test_a_list_is_read_from_the_column_of_known_ids_and_others_are_named(run):
    write("gone.csv", "id,sku,left\n901,b,0\n902,c,5\n")
    assert list(items("recommend run --user u1 --block gone.csv")) == ["d"]
    assert "Not used: 'id', 'left'" in call("recommend run --user u1 --allow gone.csv").stderr


def test_text_is_an_id_unless_it_names_a_file(run):
    assert run.recommend("u1", block="FEE").equals(run.recommend("u1", block=["FEE"]))
    assert run.recommend("u1", block=write("FEE", "b\n")).equals(run.recommend("u1", block="b"))


@pytest.mark.parametrize(
    "wrong",
    [
        lambda run: run.evaluate(anything=True),
        lambda run: run.evaluate(LOG, anything=True),
        lambda run: run.evaluate(user_col="user"),
        lambda run: run.recommend(include_seen="seen.csv"),
        lambda run: run.save("other", overwrite="no"),
        lambda run: run.export("vectors", index="flat"),
        lambda _: graphrec.train("pop", LOG, validate="valid.csv"),
        lambda _: graphrec.train("pop", LOG, validate=LOG),
        lambda _: graphrec.train("pop", LOG, out="other", resume="run"),
        lambda _: graphrec.benchmark(models="pop", run="runs/mine"),
    ],
)
def test_a_keyword_that_cannot_be_used_is_refused(run, wrong):
    with pytest.raises(graphrec.UsageError):
        wrong(run)


@pytest.mark.parametrize("given", [{"min_count": 2}, {"split": "time"}, {"weight_col": "item"}])
def test_an_option_of_training_is_warned_about(run, caplog, given):
    run.evaluate(frame("u1:b"), **given)
    assert f"`{next(iter(given))}` does nothing here" in caplog.text


def test_rows_to_score_are_not_filtered_in_silence(shop, caplog):
    rows = shop.assign(rating=shop.index % 5)
    clicks = graphrec.train("lr", rows, positive_from=3, epochs=1)
    assert len(clicks.predict(rows, min_rating=3)) == len(rows)
    assert "`min_rating` does nothing here" in caplog.text


def test_predict_takes_the_runs_spellings_of_a_missing_id_for_blanks():
    run = graphrec.train("itemknn", LOG, missing="NA")
    rows = run.predict(frame("NA:a u1:b,NA"))
    assert rows["score"].isna().tolist() == [True, False, True]
    blank = {"blank": 1, "unseen": 0}
    assert rows.attrs["unknown_values"] == {"user": blank, "item": blank}


def test_an_option_that_is_said_to_be_ignored_is(run):
    expected = run.predict(LOG)
    assert run.predict(LOG, event_weight="no weight", basket_col="nosuch").equals(expected)


SHOPIFY = """Handle,Title,Option1 Value,Variant SKU,Image Src,Status
mug,Big mug,S,a,,active
mug,,L,b,,
mug,,,,mug-2.jpg,
pot,Old pot,S,c,,draft
pot,,L,d,,
"""


def test_a_rule_finds_every_variant_of_a_product_whose_first_row_alone_is_filled(run):
    table = f"--items {write('products.csv', SHOPIFY)} --titles products.csv --user new"
    assert items(f"recommend run {table} --where Status=active") == dict.fromkeys("ab", "Big mug")
    assert items(f"recommend run {table} --where Status!=active") == dict.fromkeys("cd", "Old pot")
    graphrec.train("pop", frame("u1:mug u2:mug,pot"), out="products")
    assert items(f"recommend products {table} --where Status=active") == {"mug": "Big mug"}
    assert len(items(f"recommend products {table} --where 'Option1 Value=L'")) == 2
