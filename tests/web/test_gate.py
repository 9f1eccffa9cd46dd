"""Requests that come through a proxy."""

import pytest

from servers import JSON, serving

MARKS = [
    {"Forwarded": "for=192.0.2.1"},
    {"X-Forwarded-For": "127.0.0.1"},
    {"x-forwarded-proto": "https"},
    {"X-FORWARDED-PREFIX": ""},
    {"X-Real-IP": "192.0.2.1"},
    {"Via": "1.1 edge"},
]
PRIVATE = ("/recommend?user=u1", "/metrics")


@pytest.mark.usefixtures("run")
def test_without_a_key_nothing_private_goes_through_a_proxy():
    with serving() as client:
        for mark in MARKS:
            replies = [client.send("GET", path, None, mark) for path in PRIVATE]
            replies.append(client.send("POST", "/events", "[]", JSON | mark))
            assert [reply.status for reply in replies] == [403, 403, 403]
            assert "GRAPHREC_API_KEY" in replies[0].value["detail"]
            assert client.send("GET", "/health", None, mark).status == 200
        assert client.items(user="u1")


@pytest.mark.usefixtures("run")
def test_with_a_key_a_proxy_may_keep_the_host_and_the_origin():
    site = {"Host": "shop.example", "Origin": "https://www.shop.example", **MARKS[0]}
    with serving(key="sesame") as client:
        for key, status in (({}, 401), ({"Authorization": "Bearer sesame"}, 200)):
            assert client.send("GET", PRIVATE[0], None, site | key).status == status
            assert client.send("POST", "/events", "[]", JSON | site | key).status == status
        assert client.send("GET", "/", None, site).status == 200
