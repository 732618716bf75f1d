"""report.html, and a predictor's short form of it."""

import base64
import contextlib
import functools
import http.server
import json
import math
import os
import re
import shutil
import subprocess
import threading
from collections import Counter
from html.parser import HTMLParser
from itertools import pairwise
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import FIT, NEW_MODEL, SHALLOW, lacking, scores, write, write_squad
from samples import ROWS, TAGGED, read_csv, write_conll, write_csv

import bert_tf
from bert_tf.report import drawing, matrix
from bert_tf.report.content import (
    Chart,
    Confusion,
    Findings,
    Mistake,
    Mistakes,
    Report,
    SearchTrials,
    Section,
    Series,
    Trial,
)
from bert_tf.report.drawing import svg_address
from bert_tf.report.excerpts import excerpt
from bert_tf.report.page import page, short_form
from bert_tf.tasks.classification.findings import findings_of
from bert_tf.tasks.classification.targets import SeveralLabels, SeveralNumbers
from bert_tf.tasks.embedding.findings import worst_ranked
from bert_tf.tasks.overview import Overview, Placed, Spread
from bert_tf.tasks.reader import Item, Split
from data_prep.datasets.fields import ColumnUsage
from data_prep.datasets.texts import Example

MARKUP = """"'><script>alert(1)</script><img src=x.png>"""
LONG_LABELS = [f"a_label_whose_name_goes_on_for_a_long_while_{number}" for number in range(77)]


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tree = ElementTree.TreeBuilder()

    def handle_starttag(self, tag, attributes):
        self.tree.start(tag, {name: value or "" for name, value in attributes})
        if tag in ("meta", "img"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)


def parsed(html):
    parser = Parser()
    parser.feed(f"<root>{html}</root>")
    return parser.tree.close()


def report_in(folder):
    return parsed((folder / "report.html").read_text())


def text_of(element):
    return " ".join(" ".join(element.itertext()).split())


def section(report, name):
    return report.find(f".//section[@id='{name}']")


def rows_of(element):
    return [[text_of(cell) for cell in row] for row in element.iter("tr")]


def shown_scores(report):
    cards = section(report, "scores").find("dl")
    return {name.text: float(value.text.replace(",", "")) for name, value in cards}


def line_lengths(element):
    """The points of each curve. Grid lines are light gray."""
    lines = [
        line for chart in element.iter("img") for line in svg_at(chart.get("src")).iterfind(".//{*}path[@clip-path]")
    ]
    return [len(re.findall("[ML]", line.get("d"))) for line in lines if not re.search("#b0b0b0", line.get("style"))]


def marks(element, kind="disputed"):
    return [(mark.text, mark[0].text) for mark in element.iterfind(f".//mark[@class='{kind}']")]


def full_report(word, labels):
    """Every part of a report, with `word` in each place that holds text."""
    placed = Placed(word, Item((word, f"{word} and more"), (word,), ((0, len(word), word),)))
    spread = Spread(1, 2, 3, 4)
    counts = [(label, 3) for label in labels]
    overview = Overview(
        word, word, 9, ColumnUsage([word], [word]), [placed], counts, spread, spread, word, [[placed, placed]], [placed]
    )
    charts = [Chart(word, word, word, [Series(word, [(1, 0.5)])])]
    mistake = Mistake(word, [word], word, word, 0.9, word, [(0, len(word), word)], [(1, len(word), word)])
    pairs = Counter({(label, label): 30 for label in labels}) + Counter(pairwise(labels))
    findings = Findings(
        Mistakes(word, word, "Confidence", [mistake]),
        [(label, 0.5, 0.5, 0.5, 3) for label in labels],
        Confusion(labels, pairs),
    )
    return Report(
        title=word,
        summary=word,
        scores={word: 0.5},
        curves=charts,
        search=SearchTrials(word, [Trial(1e-5, 1, 0.5, True)], [word], charts),
        sections=[Section(word, word, charts)],
        findings=findings,
        overviews=[overview],
        records={word: word},
        settings={word: {word: word}},
    )


def test_markup_in_any_text_or_label_stays_text():
    def both_forms(word):
        history = [{"kind": "train", "step": 1, "loss": 1.0, "run": word}]
        return parsed(page(full_report(word, [word, "b"])) + short_form(word, [word], {word: 1.0}, history))

    plain, hostile = both_forms("harmless"), both_forms(MARKUP)
    assert [(each.tag, each.keys()) for each in hostile.iter()] == [(each.tag, each.keys()) for each in plain.iter()]
    assert hostile.find(".//h1").text == hostile.find(".//th[@scope='row']/span").text == MARKUP


def test_the_page_names_nothing_to_load():
    html = page(full_report("word", ["a", "b"]))
    elements = list(parsed(html).iter())
    addresses = [value for each in elements for name, value in each.items() if re.search("href|src|action|data", name)]
    pictures = [address for address in addresses if address != "#data"]
    assert len(pictures) == 3 and not re.search(r"url\(|@import|https?:", html)
    assert not {each.tag for each in elements} & {"script", "link", "iframe", "object", "embed"}
    for picture in map(svg_at, pictures):
        links = [value for each in picture.iter() for name, value in each.items() if name.endswith("href")]
        assert links and all(link.startswith("#") for link in links)


def svg_at(address):
    return ElementTree.fromstring(base64.b64decode(address.removeprefix("data:image/svg+xml;base64,")))


def texts_in(chart):
    return [each.text for each in svg_at(svg_address(chart)).iterfind(".//{*}text")]


def test_a_curve_of_one_point_is_a_dot_among_whole_steps():
    chart = Chart("Loss", "step", "loss", [Series("training", [(3, 0.5), (4, math.nan)])])
    assert texts_in(chart)[:5] == ["0", "1", "2", "3", "step"]
    dots = svg_at(svg_address(chart)).findall(".//{*}g[@clip-path]/{*}use")
    assert len(dots) == 1


@pytest.mark.parametrize("name", [MARKUP, "$x^$ and $y", "_hidden", "価格"])
def test_a_chart_shows_any_name_as_text(name):
    assert texts_in(Chart(name, "x", "y", [Series(name, [(0.5, 1e30), (1.5, math.inf)])])).count(name) == 2


def test_the_legend_of_many_runs_lies_whole_below_the_axes():
    runs = [Series(f"rate-{rate}e-05-seed-1234{seed}", [(1, 0.5), (2, 0.4)]) for rate in "2345" for seed in "56789"]
    figure = drawing._side_by_side([Chart("Loss", "step", "loss", runs)])
    figure.draw_without_rendering()
    (axes,) = figure.axes
    legend = axes.get_legend().get_window_extent()
    assert all(figure.bbox.contains(*corner) for corner in legend.corners())
    assert legend.y1 <= axes.xaxis.label.get_window_extent().y0


def test_a_long_text_is_shortened_around_its_disputed_span():
    text = "Ada " * 2000 + "in Oslo" + " ." * 2000
    agreed = [(at, at + 3, "PER") for at in range(0, 8000, 4)]
    pieces = excerpt(text, [*agreed, (8003, 8007, "LOC")], rivals=agreed)
    assert [piece.text for piece in pieces if piece.is_disputed] == ["Oslo"]
    shown = "".join(piece.text for piece in pieces)
    assert "Ada in Oslo . ." in shown and shown.count("…") == 2 and len(shown) < 400


def test_a_matrix_of_very_many_labels_keeps_the_commonest():
    labels = [f"label {number}" for number in range(150)]
    counts = Counter({(label, label): at + 1 for at, label in enumerate(labels)} | {("label 0", "label 1"): 2})
    shown = section(parsed(page(Report("run", findings=Findings(confusion=Confusion(labels, counts))))), "confusion")
    cells, confused = map(rows_of, shown.iter("table"))
    assert cells[0][1:] == labels[50:] and "100 commonest of the 150" in text_of(shown)
    assert confused[1:] == [["label 0", "label 1", "2"]]


def test_several_labels_and_several_numbers_name_their_worst_rows():
    split = Split("eval", [Example("right"), Example("a little off"), Example("far off", "its pair")])
    outputs = {"targets": np.array([[1.0, 0], [1, 1], [0, 0]]), "logits": np.array([[1.0, -0.5], [1, -1], [3, 4]])}
    assert [each[:4] for each in findings_of(SeveralLabels(("a", "b")), split, outputs).mistakes.worst] == [
        ("example 3", ["far off", "its pair"], "(no label)", "a\nb"),
        ("example 2", ["a little off"], "a\nb", "a"),
    ]
    worst = findings_of(SeveralNumbers(("a", "b")), split, outputs).mistakes.worst
    assert [each.measure for each in worst] == [4, 2, 0.5] and worst[0].predicted == "a: 3\nb: 4"


def test_a_pair_is_never_beaten_by_another_positive_of_its_anchor():
    split = Split("eval", [("cat", "kitten"), ("cat", "feline"), ("dog", "puppy")])
    cat, dog = [1.0, 0], [0, 1.0]
    outputs = {
        "vectors": np.array([[cat, cat], [cat, [-1, 0]], [dog, dog]]),
        "ids": np.array([[1, 2], [1, 3], [4, 5]]),
    }
    assert worst_ranked(split, outputs, np.array([1, 2, 1])).worst == [
        Mistake("example 2", ["cat"], "feline", "puppy", 2)
    ]


def test_the_confusion_picture_shows_long_names_whole(monkeypatch):
    figures, labels = [], (*LONG_LABELS[:3], "a name of many words " * 7)
    monkeypatch.setattr(matrix, "save_figure", lambda figure, path: figures.append(figure))
    matrix.save_matrix(Confusion(labels, Counter(zip(labels, labels, strict=True))), "unused")
    (figure,) = figures
    figure.draw_without_rendering()
    (axes,) = figure.axes
    for names in (axes.get_xticklabels(), axes.get_yticklabels()):
        assert [name.get_text().split() for name in names] == [label.split() for label in labels]
        assert all(figure.bbox.contains(*corner) for name in names for corner in name.get_window_extent().corners())
    assert axes.bbox.width > 4 * 0.35 * figure.dpi


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "headline", "field", "heading"),
    [
        ("classes", "eval_accuracy", "label", "Confusion matrix"),
        ("regression", "eval_pearson", "sentence2", "Predicted against true"),
        ("swag", "eval_accuracy", "ending3", "Most confident mistakes"),
        ("ner", "eval_f1", "column", "Confusion matrix"),
        ("squad", "f1", "context", "Most confident mistakes"),
    ],
)
def test_each_task_reports_its_scores_curves_data_and_settings(trained, task, headline, field, heading):
    report, expected = report_in(trained(task)), scores(trained(task))
    shown = shown_scores(report)
    assert next(iter(shown)) == headline and expected.keys() - shown.keys() <= {"loss"}
    assert shown == pytest.approx({name: expected[name] for name in shown}, abs=0.006)
    state = json.loads(max(trained(task).glob("checkpoints/*/state.json")).read_text())
    assert line_lengths(section(report, "curves"))[0] == len(state["losses"])
    assert field in next(row[1] for row in rows_of(section(report, "data")) if row[0] == "Fields used")
    assert "are also trained on" in text_of(section(report, "scores"))
    assert ["weight_decay", "0.01"] in rows_of(section(report, "settings"))
    assert heading in map(text_of, report.iter("h2"))


@pytest.mark.slow
def test_an_evaluation_shows_the_mislabelled_rows_and_a_prediction_leaves_that_report(cli, trained, tmp_path):
    text = ROWS[0][0]
    table = write_csv(tmp_path / "a.csv", ["text", "label", "note"], [(*row, "") for row in [*ROWS, (text, "bees")]])
    flags = {"init_checkpoint": trained("classes"), "output_dir": tmp_path / "run"}
    cli("classify", **flags, eval_file=table, do_eval=True)
    cli("classify", **flags, predict_file=table, do_predict=True)
    report, counts = report_in(tmp_path / "run"), Counter(label for _, label in ROWS)
    (mistake,) = list(section(report, "mistakes").iter("tr"))[1:]  # Its words are shaded, each in an element.
    assert ["".join(cell.itertext()).strip() for cell in mistake[:4]] == [f"line {len(ROWS) + 2}", text, "bees", "boat"]
    assert rows_of(section(report, "confusion"))[:3] == [
        ["", "bees", "boat", "bread"],
        ["bees", str(counts["bees"]), "1", ""],
        ["boat", "", str(counts["boat"]), ""],
    ]
    data = rows_of(section(report, "data"))
    assert ["Fields not used", "note"] in data and ["Texts with conflicting labels", "1"] in data
    assert section(report, "curves") is None and "optimizer" not in text_of(section(report, "settings"))


@pytest.mark.slow
def test_only_the_entities_in_dispute_are_highlighted(cli, trained, tmp_path):
    path = write_conll(tmp_path / "a.conll", [TAGGED[1], TAGGED[0].replace("keeper/B-PER", "keeper/B-LOC")])
    cli("ner", init_checkpoint=trained("ner"), eval_file=path, do_eval=True, output_dir=tmp_path / "run")
    report = report_in(tmp_path / "run")
    _, (_, true, predicted, _) = section(report, "mistakes").iter("tr")
    assert (marks(true), marks(predicted)) == ([("keeper", "LOC")], [("keeper", "PER")])
    assert marks(true, "plain") == marks(predicted, "plain") == [("northern mountains", "LOC")]
    assert rows_of(section(report, "confusion"))[-1] == ["LOC", "PER", "1"]


@pytest.mark.slow
def test_wrong_answers_are_those_of_the_official_score_and_are_marked_in_the_passage(cli, trained, tmp_path):
    context = json.loads((trained("squad") / "data.json").read_text())["data"][0]["paragraphs"][0]["context"]
    words = context.split()
    question, learned, other = f"who {words[2]}?", " ".join(words[3:5]), " ".join(words[-2:])
    path = write_squad(tmp_path / "a.json", (context, [(question, learned), (question, other), ("is it snow?", other)]))
    run = tmp_path / "run"
    cli("squad", init_checkpoint=trained("squad"), predict_file=path, do_predict=True, output_dir=run)
    _, *rows = section(report_in(run), "mistakes").iter("tr")
    found = {text_of(place): (marks(true), marks(predicted)) for place, _, true, predicted, _ in rows}
    assert scores(run)["exact_match"] == pytest.approx(100 / 3)
    assert found == {
        "question 2": ([(other, "answer")], [(learned, "answer")]),
        "question 3": ([(other, "answer")], []),
    }
    best = json.loads((run / "nbest_predictions.json").read_text())
    expected = sorted((best[id][0]["probability"] for id in ("0-1", "0-2")), reverse=True)
    assert [float(text_of(row[-1])) for row in rows] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_a_wrong_choice_is_shown_in_words(cli, trained, tmp_path):
    header, first, *rest = read_csv(trained("swag") / "data.csv")
    path = write_csv(tmp_path / "a.csv", header, [[*first[:-1], 1], *rest])
    cli("swag", init_checkpoint=trained("swag"), eval_file=path, do_eval=True, output_dir=tmp_path / "run")
    _, (place, _, true, predicted, _) = rows_of(section(report_in(tmp_path / "run"), "mistakes"))
    assert (place, true, predicted) == ("line 2", f"She {first[4]}", f"She {first[3]}")


@pytest.mark.slow
def test_a_search_shows_its_runs_side_by_side_also_when_it_is_repeated(tmp_path):
    rows = [{"text": text, "label": label + MARKUP} for text, label in ROWS]
    options = NEW_MODEL | FIT | {"learning_rates": [1e-9, 3e-3, 1e30], "best_metric": "eval_loss"}
    options |= {"learning_rate": None, "num_train_epochs": 30}
    model = bert_tf.fine_tune(None, rows, eval=rows, output_dir=tmp_path, **options)
    first = (tmp_path / "report.html").read_text()
    search = section(parsed(first), "search")
    assert [(row[0], row[-1]) for row in rows_of(search)[1:]] == [("1e-09", ""), ("0.003", "kept")]
    assert len(line_lengths(search)) == 4 and "left out: rate-1e+30-seed-12345." in text_of(search)
    assert "<script>" not in first and ["train_file", "(data in memory)"] in rows_of(parsed(first))
    assert list(tmp_path.rglob("report.html")) == [tmp_path / "report.html"]

    short = parsed(model._repr_html_())
    assert len(line_lengths(short)) >= 2 and "bees" + MARKUP in text_of(short) and short.find(".//style") is None
    assert ["eval_loss", f"{model.scores['eval_loss']:.4f}"] in rows_of(short)

    (tmp_path / "report.html").unlink()
    bert_tf.fine_tune(None, rows, eval=rows, output_dir=tmp_path, **options)
    assert (tmp_path / "report.html").read_text() == first


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "headline", "has_mistakes"), [("embedding", "eval_mrr", True), ("fill_mask", "masked_lm_accuracy", False)]
)
def test_pairs_and_masked_words_have_reports(tmp_path, task, headline, has_mistakes):
    rows = [{"anchor": text, "positive": other} for (text, _), (other, _) in zip(ROWS, ROWS[::-1], strict=True)]
    rows = rows if task == "embedding" else [{"text": text} for text, _ in ROWS]
    model = bert_tf.fine_tune(None, rows, eval=rows, task=task, output_dir=tmp_path, max_steps=1, **NEW_MODEL)
    report = report_in(tmp_path)
    assert next(iter(shown_scores(report).items())) == (headline, pytest.approx(model.scores[headline], abs=1e-4))
    assert ("Worst-ranked pairs" in text_of(report)) == has_mistakes and ROWS[0][0] in text_of(section(report, "data"))


@pytest.mark.slow
def test_pre_training_reports_and_keeps_its_curve_when_it_is_repeated(cli, pretraining):
    run = pretraining["output_dir"]
    cli("pretrain", **pretraining | SHALLOW)
    assert "word frequencies alone" in section(report_in(run), "curves").find(".//img").get("alt")
    assert section(report_in(run), "scores") is None
    assert "already finished" in cli("pretrain", **pretraining | SHALLOW, do_eval=True, max_eval_steps=1)
    report = report_in(run)
    assert line_lengths(section(report, "curves")) == [4, 2] and "records of up to" in text_of(section(report, "data"))
    assert shown_scores(report)["masked_lm_loss"] == pytest.approx(scores(run)["masked_lm_loss"], abs=1e-4)


# The report allows no script, so a page around it does the measuring.
MEASURING_PAGE = """<!DOCTYPE html><link rel="icon" href="data:,"><pre></pre>
<script>
function measure(frame) {
  const page = frame.contentDocument;
  const all = selector => [...page.querySelectorAll(selector)];
  const isCut = name => {
    const range = page.createRange();
    range.selectNodeContents(name);
    const text = range.getBoundingClientRect(), cell = name.closest("th").getBoundingClientRect();
    return Math.max(cell.left - text.left, text.right - cell.right, cell.top - text.top, text.bottom - cell.bottom) > 2;
  };
  const colour = selector => frame.contentWindow.getComputedStyle(page.querySelector(selector)).backgroundColor;
  document.querySelector("pre").textContent = JSON.stringify({
    names: all(".matrix th span").length,
    cut: all(".matrix th span").filter(isCut).length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    injected: all("script, img:not([src^='data:image/svg'])").length,
    colours: new Set([".matrix .right", ".matrix .wrong", ".matrix td"].map(colour)).size,
    charts: all("img").filter(chart => chart.naturalWidth > 100).length,
  });
}
</script>
<iframe src="report.html" width="WIDTH" height="800" onload="measure(this)"></iframe>
"""


@contextlib.contextmanager
def serving(folder):
    """Gives the address, and the paths that are asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("width", [1300, 420])
def test_a_browser_shows_77_long_labels_whole_and_loads_nothing_else(tmp_path, width):
    browser = shutil.which("chromium") or lacking("there is no chromium on PATH")
    write(tmp_path / "report.html", page(full_report(MARKUP, [*LONG_LABELS[2:], "x" * 150, MARKUP])))
    write(tmp_path / "index.html", MEASURING_PAGE.replace("WIDTH", str(width)))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking".split()
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    with serving(tmp_path) as (address, asked):
        result = subprocess.run([browser, *flags, "--dump-dom", address], capture_output=True, text=True, timeout=120)
    measured = re.search("<pre>(.+?)</pre>", result.stdout)
    assert measured, result.stderr
    assert json.loads(measured[1]) == {"names": 154, "cut": 0, "overflow": 0, "injected": 0, "colours": 3, "charts": 3}
    assert asked == ["/", "/report.html"]
