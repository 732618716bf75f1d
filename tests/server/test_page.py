"""The server's page, in a real browser."""

import os
import shutil

import pytest
from corpora import DOCUMENTS, index_of
from helpers import lacking
from playwright.sync_api import expect, sync_playwright
from random_models import random_model
from servers import in_thread

from bert_tf.server.options import SearchServing
from bert_tf.server.search import Searcher

MARKUP = '🙂 <img src=x onerror="document.title=1"> the dog &amp; the keeper'


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or lacking("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, chromium_sandbox=False, env=dict(os.environ))


def asked(browser, client, texts, key=None):
    """The page, once it shows the answer to these texts."""
    page, urls, errors = browser.new_page(), [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(client.url)
    if key:
        page.get_by_label("API key").fill(key)
        page.get_by_role("button").click()
    for at, text in enumerate(texts):
        page.locator("#fields :is(textarea, input)").nth(at).fill(text)
    page.get_by_role("button").click()
    expect(page.locator("#raw")).to_be_visible(timeout=60_000)
    assert not errors and all(url.startswith(client.url) for url in urls)
    assert page.locator("img").count() == 0 and page.title() == "bert-tf"
    return page


@pytest.mark.slow
def test_entities_are_marked_and_markup_stays_text(browser):
    model = random_model("whole")
    with in_thread(model) as client:
        page = asked(browser, client, [MARKUP])
    entities = model.predict(MARKUP)["entities"]
    marks = [(each.text_content(), each.get_attribute("data-type")) for each in page.locator("mark").all()]
    assert len(entities) > 1 and marks == [(each["text"], each["type"]) for each in entities]
    assert page.locator("#answer p").first.text_content() == MARKUP


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "texts"), [("pairs", [MARKUP, "a"]), ("choices", [f"{MARKUP}\nsnow", "a"]), ("masks", ["the [MASK]"])]
)
def test_probabilities_are_bars_behind_a_key(browser, name, texts):
    model = random_model(name)
    with in_thread(model, api_key="secret") as client:
        page = asked(browser, client, texts, "secret")
    row = {
        key: text.split("\n") if kind is list else text
        for (key, kind), text in zip(model.inputs.items(), texts, strict=True)
    }
    shares = model.predict(row)["probabilities"]
    bars = [float(each.get_attribute("value")) for each in page.locator("progress").all()]
    assert bars == pytest.approx(sorted(shares[0] if name == "masks" else shares, reverse=True), abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["questions", "prompt", "head_tail", "reranker", "windows"])
def test_every_other_kind_of_answer_is_shown(browser, name):
    model = random_model(name)
    with in_thread(model) as client:
        page = asked(browser, client, [MARKUP] * len(model.inputs))
    assert not {"undefined", "NaN", "null"} & set(page.locator("#answer").inner_text().split())
    assert page.locator("#answer .main").count()


@pytest.mark.slow
def test_a_classifiers_words_are_shaded_by_their_weights(browser):
    model = random_model("windows")
    with in_thread(model) as client:
        page = asked(browser, client, [MARKUP])
        expect(page.locator("#why .word").first).to_be_visible(timeout=60_000)
        client("/explain", {"text": "a " * 5000}, status=413)
    shown = [(each.text_content(), float(each.get_attribute("title"))) for each in page.locator("#why .word").all()]
    assert shown == [(word["text"], pytest.approx(word["weight"], abs=0.011)) for word in model.explain(MARKUP)]
    assert page.locator("img").count() == 0


@pytest.mark.slow
def test_the_search_box_shows_passages_and_an_answer(browser, tmp_path):
    index, reader = (
        index_of([{"id": "<b>", "title": "<img>", "text": MARKUP}, *DOCUMENTS], index=tmp_path / "index"),
        random_model("questions"),
    )
    reader.save(tmp_path / "reader")
    searcher = Searcher(SearchServing(index=tmp_path / "index", reader=tmp_path / "reader"), None)
    with in_thread(searcher.index.model, searcher=searcher) as client:
        page = asked(browser, client, ["onerror"])
    assert page.locator("li p").all_text_contents() == [hit["text"] for hit in index.search("onerror")]
    assert page.locator("li strong").first.text_content() == "<img>"
    assert page.locator("#answer p").first.text_content() == (index.ask("onerror", reader)["answer"] or "No answer.")
