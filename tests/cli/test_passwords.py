"""A database URL in the wrong place. Its host is a closed port on loopback."""

import shlex
import socket
import traceback
from pathlib import Path

import pytest

import graphrec
from commands import COMMANDS, call
from graphrec.passwords import EXAMPLE_URL, has_password, masked
from graphrec_cli import catalogue

FORMS = [
    "postgresql://ann:Qx7Kv9@{host}/shop",
    "postgresql+psycopg://ann:Qx7=,:Kv9@{host}",
    "postgresql:/ann:Qx7 Kv9@{host}/shop",
    "mysql://ann@corp:Qx7@/Kv9@{host}/shop.csv",
    "redis://:Qx7'Kv9@{host}",
    "postgresql:\\ann:Qx7Kv9@{host}\\shop",
    "postgresql://ann@{host}/shop?sslmode=require&password=Qx7@Kv9",
    "mssql://{host}/?odbc_connect=UID%3Dann%3BPWD%3DQx7Kv9",
    "host={host} password='Qx7 Kv9'",
    "Server={host};Pwd={{Qx7;Kv9}}",
]


@pytest.fixture(scope="module")
def host():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{closed.getsockname()[1]}"


@pytest.fixture(params=FORMS)
def url(request, host):
    return request.param.format(host=host)


def shows_password(*texts):
    everything = " ".join(map(str, [*texts, *Path().rglob("*")])).lower()
    return "qx7" in everything or "kv9" in everything


def test_each_form_is_masked_however_it_is_quoted(url):
    assert has_password(url)
    for quoted in (url, repr(url), Path(url).resolve(), [url, url]):
        message = masked(f"Cannot use {quoted}. Try recall@20.")
        assert not shows_password(message)
        assert message.endswith(". Try recall@20.")


@pytest.mark.parametrize("text", ["ann:Qx7Kv9@db/shop", "'postgresql://ann:Qx7Kv9'"])
def test_a_part_of_a_url_is_masked(text):
    assert not shows_password(masked(text))


@pytest.mark.parametrize(
    "text",
    [
        "Serving runs/a at http://127.0.0.1:8000. Ask ann@example.com, or http://[::1]:80/",
        "Cannot read from postgresql://db:5432/shop: no role ann@corp.",
        "Cannot read from postgresql://db: no role ann@corp.",
        "sqlite:///C:/shop.db, sqlite:///:memory: or C:\\logs\\a@b.csv",
        "heads.py:Mine has recall@20: .1 at 12:30:00, for 8:1:1",
        f"Use the form {EXAMPLE_URL}.",
    ],
)
def test_other_text_stays(text):
    assert masked(text) == text
    assert not has_password(text.replace(EXAMPLE_URL, ""))


@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "data {}",
        "--{}",
        "train pop {}",
        "serve run --port {}",
        "serve {}",
        "recommend run --json={}",
        "recommend run --user {}",
        "train {}",
        "train pop --out {}",
        "train pop --set l2={}",
    ],
)
def test_a_usage_error_shows_no_password(line, url):
    result = call(line.format(shlex.quote(url)))
    assert result.exit_code == 2
    assert not shows_password(result.stdout, result.stderr)


@pytest.mark.parametrize("command", ["recommend", "tune"])
def test_no_flag_shows_a_password(command, host):
    flags = [each.opts[0] for each in COMMANDS[command].params if each.opts[0].startswith("-")]
    for flag in {*flags} - {"--dataset", "--test", "--valid", "--query"}:
        result = call(f"{command} pop {flag} {FORMS[1].format(host=host)}")
        assert result.exit_code == 2, flag
        assert not shows_password(result.stdout, result.stderr), flag


def test_a_crash_shows_no_password(monkeypatch, host):
    def crash(*_):
        raise KeyError(FORMS[0].format(host=host))

    monkeypatch.setattr(catalogue, "print_table", crash)
    with pytest.raises(KeyError) as crashed:
        call("models")
    assert not shows_password(crashed.value)


CALLS = {
    "run": lambda url, run: graphrec.load(url),
    "update": lambda url, run: graphrec.update(url),
    "model": lambda url, run: graphrec.train(url),
    "config": lambda url, run: graphrec.train("pop", config=url),
    "device": lambda url, run: graphrec.train("pop", device=url),
    "setting": lambda url, run: graphrec.train("ease", l2=url),
    "out": lambda url, run: graphrec.train("pop", out=url),
    "bench": lambda url, run: graphrec.benchmark(models=["pop"], out=url, run=False),
    "suite": lambda url, run: graphrec.benchmark(url, run=False),
    "row": lambda url, run: graphrec.benchmark(models=[url], run=False),
    "save": lambda url, run: run.save(url),
    "item": lambda url, run: run.similar(url),
}


@pytest.mark.parametrize("place", CALLS)
def test_an_exception_shows_no_password(place, url, trained):
    with pytest.raises(graphrec.GraphrecError) as refusal:
        CALLS[place](url, trained("ease"))
    assert not shows_password(*traceback.format_exception(refusal.value), repr(refusal.value))


def test_a_warning_shows_no_password(url, trained, caplog):
    trained("ease").recommend(url)
    assert "***" in caplog.text
    assert not shows_password(caplog.text)
