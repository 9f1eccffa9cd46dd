"""The page, in the browser that `scripts/with-chromium` finds."""

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import graphrec
from helpers import frame
from servers import serving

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
    page.get_by_role("button").click()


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


def test_ids_and_titles_stay_text_and_a_key_is_asked_for(page):
    log = frame("u1:a,b u2:a,b,c u3:b,c").replace({"u1": MARKUP, "c": MARKUP})
    table = pd.DataFrame({"item": ["a", "b", MARKUP], "title": ["<b>bold</b>", "B", MARKUP]})
    graphrec.train("ease", log, item_features=table, out="run")
    with serving(key="sesame") as client:
        page.goto(f"http://127.0.0.1:{client.port}/")
        expect(page.get_by_role("alert")).to_contain_text("API key")
        page.get_by_label("API key").fill("sesame")
        search(page, "<img")
        column(page, "Users").get_by_role("link").filter(has_text="img").click()
        expect(page.locator("h2")).to_have_text(f"User {MARKUP}")
        expect(column(page, "Recommendations")).to_contain_text([f"{MARKUP} ({MARKUP})"])
        expect(column(page, "History").last).to_contain_text("<b>bold</b>")
        assert (page.locator("img, b").count(), page.title()) == (0, "graphrec")
