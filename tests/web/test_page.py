"""The page, in the browser that `scripts/with-chromium` finds."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import graphrec
from helpers import frame
from servers import serving
from small_logs import seasons

MARKUP = "<img src=x onerror=\"document.title='ran'\"> & #?/"


@pytest.fixture(scope="module")
def browser(provided):
    program = provided("GRAPHREC_TEST_CHROMIUM")
    with sync_playwright() as playwright:
        # No name but loopback resolves, so the browser's own services reach nothing.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[offline])


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


def search(page, text):
    page.get_by_label("Search").fill(text)
    page.get_by_role("button", name="Search").click()


def column(page, heading):
    return page.locator("section", has=page.get_by_role("heading", name=heading)).locator("li")


def test_a_users_history_stands_beside_their_list_and_leads_to_items(run, page):
    asked, problems = [], []
    page.on("request", lambda request: asked.append(request.url))
    page.on("console", lambda said: said.type == "error" and problems.append(said.text))
    with serving() as client:
        client.post("/events", [{"user": "u12", "item": "tent-3"}])
        rows = client.get("/recommend", user="u12", reasons=True)
        page.goto(home := f"http://127.0.0.1:{client.port}/")
        search(page, "u12")
        page.get_by_role("link", name="u12", exact=True).click()
        expect(column(page, "History").first).to_contain_text("Best tent of size 0 (tent-3)")
        expect(column(page, "Recommendations")).to_contain_text([f"({r['item']})" for r in rows])
        expect(
            column(page, "Recommendations").filter(has_text="Because of Best")
        ).not_to_have_count(0)

        search(page, "YARN OF SIZE 1")
        column(page, "Items").get_by_role("link", name="(yarn-1)").click()
        expect(column(page, "Similar items").first).to_contain_text("yarn")
        expect(column(page, "Features")).to_contain_text(["Best yarn of size 1", "stock"])
    assert problems == []
    assert all(url.startswith(home) for url in asked)


def test_ids_titles_and_surfaces_stay_text(page):
    log = frame("u1:a,b u2:a,b,c u3:b,c").replace({"u1": MARKUP, "c": MARKUP})
    table = pd.DataFrame({"item": ["a", "b", MARKUP], "title": ["<b>bold</b>", "B", MARKUP]})
    graphrec.train("ease", log, item_features=table, out="run")
    with serving(log_lists=True) as client:
        client.items(user=MARKUP, surface=MARKUP)
        page.goto(f"http://127.0.0.1:{client.port}/")
        expect(page.get_by_role("table").last).to_contain_text(MARKUP)
        assert page.locator("img, b").count() == 0
        search(page, "<img")
        column(page, "Users").get_by_role("link").filter(has_text="img").click()
        expect(page.locator("h2")).to_have_text(f"User {MARKUP}")
        expect(column(page, "Recommendations")).to_contain_text([f"{MARKUP} ({MARKUP})"])
        expect(column(page, "History").last).to_contain_text("<b>bold</b>")
        assert page.locator("img, b").count() == 0
        assert page.title() == f"User {MARKUP} · run · graphrec"
        assert client.get("/outcomes")["arms"]["a"]["lists"] == 1  # looking is no serving


def test_a_wrong_key_is_called_wrong_and_the_place_is_kept(run, page):
    with serving(key="sésame") as client:
        page.goto(f"http://127.0.0.1:{client.port}/#user=u12")
        for told, key in (("Enter the server's", "open"), ("key is wrong", "sésame")):
            expect(page.get_by_role("alert")).to_contain_text(told)
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
        expect(page.locator("h2")).to_have_text("User u12")
        page.reload()
        expect(page.locator("h2")).to_have_text("User u12")
        expect(page.get_by_label("API key")).to_be_hidden()


def test_a_failing_server_gets_a_plain_message(run, page):
    page.add_init_script("AbortSignal.timeout = AbortSignal.timeout.bind(AbortSignal, 1500)")
    with serving() as client:
        page.goto(f"http://127.0.0.1:{client.port}/#search=u1")
        page.route(
            "**/page/search?text=proxy", lambda route: route.fulfill(status=502, body="<h1>")
        )
        search(page, "proxy")
        expect(page.get_by_role("alert")).to_contain_text("no usable answer (status 502)")
        page.route("**/page/search?text=frozen", lambda route: None)
        search(page, "frozen")
        expect(page.get_by_role("status")).to_have_text("Loading…")
        expect(page.get_by_role("alert")).to_contain_text("has not answered")
        expect(page.get_by_role("status")).to_be_hidden()
    search(page, "stopped")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")


def test_a_search_counts_its_matches_and_shows_more(run, page):
    with serving() as client:
        page.goto(f"http://127.0.0.1:{client.port}/#search=best")
        for heading, rows in (("Items (10 of 100)", 10), ("Items (60 of 100)", 60)):
            expect(column(page, heading)).to_have_count(rows)
            page.get_by_role("button", name="Show more").click()
        expect(column(page, "Items (100)")).to_have_count(100)
        assert len(set(column(page, "Items").all_inner_texts())) == 100
        expect(page.get_by_role("button", name="Show more")).to_have_count(0)


def test_a_search_takes_words_in_any_order_and_ignores_accents(run):
    named = {"tea-1": "GREEN REGENCY TEACUP", "tea-2": "Les Misérables", "tea-3": "Smørrebrød"}
    with serving() as client:
        client.post("/items", [{"item": item, "title": title} for item, title in named.items()])

        def found(text, side="items"):
            return client.get("/page/search", text=text)[side]["rows"]

        for text, item in zip(("teacup green", "MISERABLES", "smorrébrod"), named, strict=True):
            assert [row["item"] for row in found(text)] == [item]
        assert found("u14", "users")[0] == "u14"


def test_a_history_is_whole_and_in_order_and_an_unknown_user_is_called_so(run, page):
    old = [{"user": "ann", "item": "tea-1", "time": f"2024-08-01T10:{n:02}"} for n in range(60)]
    new = [{"item": "unlearned"}, {"item": "tea-2", "event": "dislike", "time": "2024-09-01"}]
    with serving() as client:
        client.post("/events", [{"user": "ann", **event} for event in new] + old)
        page.goto(f"http://127.0.0.1:{client.port}/#user=ann")
        page.get_by_role("button", name="Show more").click()
        events = column(page, "History (62)")
        expect(events.first).to_contain_text(re.compile("unlearned.*does not offer"))
        expect(events.nth(1)).to_contain_text("2024-09-01 00:00 UTC · dislike, rejected")
        expect(events.last).to_contain_text("10:00 UTC · not learned yet")
        page.goto(f"http://127.0.0.1:{client.port}/#user=nobody")
        expect(page.locator("h2")).to_have_text("Unknown user nobody")


@pytest.mark.parametrize("width", [1280, 360])
def test_the_front_view_and_moving_about_at_a_width(run, page, width):
    for seed in (1, 2):
        later = seasons(200, seed=seed)
        graphrec.update("run", later.assign(time=later["time"] + pd.Timedelta(days=200 * seed)))
    page.set_viewport_size({"width": width, "height": 640})
    with serving(against="trending") as client:
        client.post("/recommend", {"users": [f"u{n}" for n in range(99)], "surface": "email"})
        client.post("/events", [{"user": "u1", "item": "tea-1", "value": 1234.5}])
        page.goto(f"http://127.0.0.1:{client.port}/")
        expect(page.locator("header")).to_contain_text("run: ease, last updated 20")
        expect(page.locator("dl")).to_contain_text("SQLite, up")
        expect(page.locator("svg .series-0 circle")).to_have_count(2)
        expect(page.locator(".verdict")).to_have_text(client.get("/outcomes")["summary"])
        assert page.evaluate("document.documentElement.scrollWidth") == width

        page.goto(f"http://127.0.0.1:{client.port}/#user=u12")
        expect(column(page, "Recommendations").first).to_be_in_viewport()
        last = column(page, "History").last.get_by_role("link")
        last.scroll_into_view_if_needed()
        position = page.evaluate("scrollY")
        last.click()
        expect(column(page, "Similar items").first).to_be_in_viewport()
        assert (position > 0, page.evaluate("scrollY")) == (True, 0)
        page.go_back()
        expect(page).to_have_title("User u12 · run · graphrec")
        assert page.evaluate("scrollY") == position
