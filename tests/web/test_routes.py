import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphrec
from commands import call_json
from servers import JSON, serving

EVENT = {"user": "u1", "item": "tea-1"}


@pytest.fixture(scope="module", params=["ease", "lightgcn", "auto"])
def served(request, saved, tmp_path_factory):
    run = shutil.copytree(saved(request.param), tmp_path_factory.mktemp("served") / "run")
    with serving(run) as client:
        yield run, client


@pytest.fixture(scope="module")
def client(saved, tmp_path_factory):
    with serving(shutil.copytree(saved("ease"), tmp_path_factory.mktemp("one") / "run")) as client:
        yield client


def close(rows):
    return [row | {"score": pytest.approx(row["score"], rel=1e-4, abs=1e-5)} for row in rows]


@pytest.mark.parametrize(
    ("flags", "values"),
    [
        ("--user u1", {"user": "u1"}),
        ("--user nobody --k 3", {"user": "nobody", "k": 3}),
        ("--history tea-3 --history tea-4", {"history": ["tea-3", "tea-4"]}),
        ("--user u1 --history tea-3 --reasons", {"user": "u1", "history": ["tea-3"], "reasons": 1}),
        ("--user u2 --include-seen", {"user": "u2", "include_seen": True}),
        (
            "--user u2 --max-seen 2 --where 'stock>0' --max-per stock=3",
            {"user": "u2", "max_seen": 2, "where": ["stock>0"], "max_per": ["stock=3"]},
        ),
    ],
)
def test_its_lists_are_those_of_the_command(served, flags, values):
    run, client = served
    expected = close(call_json(f"recommend {run} {flags}"))
    assert client.get("/recommend", **values) == client.post("/recommend", values) == expected
    assert list(client.get("/recommend", **values)[0]) == list(expected[0])


def test_several_users_similar_and_explain_are_those_of_the_commands(served):
    run, client = served
    rows = client.post("/recommend", {"users": ["u1", 7, "u2"], "k": 4})
    assert rows == close(call_json(f"recommend {run} --user u1 --user 7 --user u2 --k 4"))
    rows = client.get("/similar", item="tea-3", where="stock>1")
    assert rows == close(call_json(f"similar {run} --item tea-3 --where 'stock>1'"))
    why = client.get("/explain", user="u0", item="tea-3")
    assert why == call_json(f"explain {run} --user u0 --item tea-3")


def test_requests_that_come_together_each_get_their_own_list(served):
    client, users = served[1], [f"u{n}" for n in range(20, 44)]
    with ThreadPoolExecutor(12) as pool:
        found = list(pool.map(lambda user: client.get("/recommend", user=user, k=3), users))
    assert found == [close(client.get("/recommend", user=user, k=3)) for user in users]


def test_an_event_changes_the_very_next_answer_as_a_basket_would(served):
    run, client = graphrec.load(served[0]), served[1]
    for user in ("u9", "ann"):
        before = client.get("/recommend", user=user, k=5)
        item = before[0]["item"]
        assert client.post("/events", [{"user": user, "item": item}]) == {"accepted": 1}
        after = client.get("/recommend", user=user, k=5)
        expected = run.recommend(user, k=5, history=[item]).to_dict("records")
        assert after == close(expected) != close(before)
        assert not after[0]["fallback"]
        why = client.get("/explain", user=user, item=after[0]["item"])
        assert why["score"] == pytest.approx(after[0]["score"])
        assert item in [each["item"] for each in why["contributions"]]


def test_a_posted_item_is_offered_by_its_features(served):
    client, new = served[1], {"tea": "u0", "yarn": "u5"}
    posted = [{"item": f"new {aisle}", "Title": f"Best {aisle}", "stock": 9} for aisle in new]
    assert client.post("/items", posted) == {"accepted": 2}
    for aisle, user in new.items():
        first = client.get("/recommend", user=user, where="stock=9", reasons=True)[0]
        assert (first["item"], first["reason"]) == (f"new {aisle}", "similar-text")
        assert first["reason_item"].startswith(aisle)
        assert client.get("/similar", item=f"new {aisle}")[0]["item"].startswith(aisle)
        assert (
            client.get("/similar", item=f"{aisle}-3", where="stock=9")[0]["item"] == first["item"]
        )
        assert (
            client.get("/explain", user=user, item=first["item"])["contributions"][0]["value"] > 0
        )
    client.post("/items", [{"item": "new tea", "stock": 0}, {"item": "tea-1", "stock": 9}])
    assert set(client.items(user="nobody", where="stock=9")) == {"new yarn", "tea-1"}
    assert client.items(user="nobody", where="title=best tea") == ["new tea"]


def test_no_request_names_a_file(client, tmp_path):
    (path := tmp_path / "list.txt").write_text("tea-1\n")
    assert client.send("GET", f"/recommend?user=u1&allow={path}").status == 422
    reply = client.send("GET", f"/recommend?user=nobody&k=999&block={path}")
    assert "tea-1" in [row["item"] for row in reply.value]
    assert "Unknown items to block" in reply.headers["Graphrec-Warning"]


def test_a_warning_stays_one_header(client):
    reply = client.send("GET", "/recommend?user=%E6%97%A5%0D%0AX-Evil:%201")
    assert "X-Evil" not in reply.headers
    assert "\\u65e5" in reply.headers["Graphrec-Warning"]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/recommend?user=u1&anonymous=true", 422, "no user"),
        ("/recommend?history=tea-1&anonymous=true", 422, "`history`"),
        ("/recommend?offset=-1", 422, "offset"),
        ("/recommend?offset=10001", 422, "10000"),
        ("/recommend?boost=stock>0:0", 422, "factor of `boost`"),
        ("/recommend?boost=stock:2", 422, "condition of `boost`"),
        ("/recommend?pin=tea-1", 422, "an item and a rank"),
        ("/recommend?k=2&at_least=stock>0:3", 422, "`at_least` keeps 3 places"),
        ("/recommend?block_pairs=sent.csv", 422, "block_pairs"),
        ("/recommend?user=u1&skip_shown=7d", 422, "`log_lists`"),
        (f"/recommend?surface={'x' * 65}", 422, "64"),
        ("/recommend?surface=a%00", 422, "NUL"),
        ("/outcomes?window=soon", 422, "`window`"),
        ("/outcomes?since=7", 422, "`since`"),
        ("/outcomes?since=soon", 422, "`since`"),
        ("/recommend?user=u1&k=0", 422, "k:"),
        ("/recommend?user=u1&k=1001", 422, "1000"),
        ("/recommend?user=u1&user=u2", 422, "one value"),
        ("/recommend?user=u1&titles=items.csv", 422, "titles"),
        ("/recommend?user=u1&where=stock", 422, "`where` is a column"),
        ("/recommend?user=u1&max_per=nosuch%3D1", 422, "Unknown column"),
        (f"/recommend?user={'x' * 257}", 422, "256"),
        pytest.param("/recommend?" + "&history=a" * 1001, 422, "1000", id="history"),
        ("/similar?item=nosuch", 404, "no item 'nosuch'"),
        ("/explain?user=nosuch&item=tea-1", 404, "no user 'nosuch'"),
        ("/explain?user=u1", 422, "item"),
        ("/docs", 404, "Not Found"),
    ],
)
def test_a_bad_query_gets_its_cause(client, path, status, cause):
    reply = client.send("GET", path)
    assert reply.status == status
    assert cause in reply.value["detail"]


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/events", "[{", "JSON"),
        ("/events", EVENT, "list"),
        ("/events", [EVENT, {"user": "u1"}], "1.item"),
        ("/events", [EVENT | {"user": " "}], "user"),
        ("/events", [EVENT | {"user": True}], "whole number"),
        ("/events", [EVENT | {"user": "\ud800"}], "surrogate"),
        ("/events", [EVENT | {"item": "a\0"}], "NUL"),
        ("/events", [EVENT | {"user": "(forgotten) 3"}], "starts with"),
        ("/events", [EVENT | {"time": "03/04/2024"}], "time"),
        ("/events", [EVENT | {"time": 20240304}], "seconds since 1970"),
        ("/events", [EVENT | {"time": "9999-01-01"}], "a day ahead"),
        ("/events", [EVENT | {"weight": float("nan")}], "weight"),
        ("/events", [EVENT | {"weight": -1}], "weight"),
        ("/events", [EVENT | {"rating": 5}], "rating"),
        ("/events", [EVENT] * 10_001, "10000"),
        ("/items", [{"item": "x"}], "columns"),
        ("/items", [{"item": "x", "size": {"a": 1}}], "'size' should be"),
        ("/recommend", {"users": ["u1"] * 1000, "k": 101}, "100,000"),
        ("/recommend", {"users": ["u1", "u2"], "history": ["tea-1"]}, "one person's"),
        ("/recommend", {"user": "u1", "allow": "list.txt"}, "list"),
    ],
)
def test_a_bad_body_gets_its_cause_and_stores_nothing(client, path, body, cause):
    before = client.get("/recommend", user="u1")
    reply = client.send("POST", path, body if isinstance(body, str) else json.dumps(body), JSON)
    assert reply.status == 422
    assert cause in reply.value["detail"]
    assert client.get("/recommend", user="u1") == before


def test_a_large_body_is_refused_before_it_is_read(client):
    assert client.send("POST", "/events", None, JSON | {"Content-Length": 10**9}).status == 413
    assert client.send("POST", "/events", iter([b" " * 2**20, b"[]"]), JSON).status == 413


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "shop.example"}, 403),
        ({"Host": "localhost.shop.example"}, 403),
        ({"Origin": "http://shop.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_on_loopback_only_its_own_site_may_post(client, headers, status):
    assert client.send("POST", "/events", "[]", JSON | headers).status == status


def test_a_key_guards_all_but_health_and_the_empty_page(run):
    with serving(key="sesame", on_loopback=False) as client:
        for path in ("/recommend?user=u1", "/metrics", "/openapi.json", "/page/search", "/nosuch"):
            for given in (
                {},
                {"Authorization": "Bearer sésame"},
                {"Authorization": "Basic sesame"},
            ):
                assert client.send("GET", path, None, given).status == 401
            right = {"Authorization": "Bearer sesame", "Host": "shop.example"}
            assert client.send("GET", path, None, right).status == (404 if "such" in path else 200)
        assert client.send("POST", "/events", "[]", JSON).status == 401
        assert client.get("/health")["model"] == "ease"
        assert "tea" not in client.get("/")


def test_metrics_name_routes_and_the_schema_has_them(client):
    client.send("GET", "/secret-path")
    client.get("/recommend", user="u1")
    text = client.get("/metrics")
    assert 'graphrec_requests_total{route="/recommend",status="200"}' in text
    assert "secret" not in text
    routes = {"/recommend", "/similar", "/explain", "/events", "/items", "/health", "/metrics"}
    assert set(client.get("/openapi.json")["paths"]) == routes | {"/merge", "/outcomes"}
