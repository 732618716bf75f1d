import bz2
import json
import re
import textwrap
from xml.sax.saxutils import escape

import numpy as np
import pytest
from helpers import SAMPLE, TF1, data, read_records, write
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.weights.sources import open_model
from data_prep.corpus.documents import Format, RawDocument, clean_chunk, sentences_of
from data_prep.corpus.sentences import split_sentences
from data_prep.text.wordpiece import FullTokenizer

PROSE = (SAMPLE / "corpus.txt").read_text()
DOCUMENTS = [document.splitlines() for document in PROSE.split("\n\n")]


def dump(*pages, namespaces=""):
    body = "".join(
        f"<page><title>{title}</title><ns>{ns}</ns>{extra}<revision><text>{escape(text)}</text></revision></page>"
        for title, ns, extra, text in pages
    )
    return f"<mediawiki><siteinfo><namespaces>{namespaces}</namespaces></siteinfo>{body}</mediawiki>"


@pytest.fixture
def cleaned(cli, tmp_path):
    def clean(text):
        cli("corpus", input_file=write(tmp_path / "in", text), output_file=tmp_path / "out", num_workers=1)
        return [document.splitlines() for document in (tmp_path / "out").read_text().split("\n\n")]

    return clean


@pytest.mark.parametrize(
    "sentences",
    [
        ['The chief, i.e. the "elder", met Dr. Okafor at 5 p.m. on Friday.', "They talked."],
        ["J. R. Hill joined the U.S. Army in 1950.", "He left the U.S.", "The pay was $3.50 a day."],
        ['"Is it far?" she asked.', '"No!"', "It was not."],
        ["See No. 5 (fig. 2).", "It is old."],
        ["Er kam am 3. Oktober.", "Sie blieb."],
        ["यह घर है।", "वह बड़ा है।"],
        ["it rained.", "we stayed in."],
    ],
)
def test_sentences(sentences):
    assert split_sentences(" ".join(sentences)) == sentences


def test_cjk_sentences_need_no_spaces():
    assert split_sentences("山很高。他问：“去吗？”我们走了！") == ["山很高。", "他问：“去吗？”", "我们走了！"]


@given(st.text("ab A.!?\"') \n。1", max_size=60))
def test_splitting_loses_no_character(text):
    assert "".join("".join(split_sentences(text)).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("wikitext", "prose"),
    [
        (
            "The road is {{convert|820|km|mi}} long and has {{formatnum:14}} bridges.",
            "The road is 820 km long and has 14 bridges.",
        ),
        ("It is {{convert|5|to|9|m|ft|0}} wide.", "It is 5 to 9 m wide."),
        (
            "'''Elm''' ({{IPA|x}}) is a [[tree]]<ref name=a>{{cite|t=1}}</ref> of [[Old town|towns]].<ref name=a/>",
            "Elm is a tree of towns.",
        ),
        (
            "{{Box\n|a=1\n|}}\n=H=\n* item.\n{|\n| cell.\n{|\n| inner.\n|}\n|}\nSalt &amp; oil<!-- note --> mix.",
            "Salt & oil mix.",
        ),
        ("[[File:A.jpg|thumb|A [[b]] c.]]It flows.\n[[Category:Rivers]]\n[[de:Fluss]]", "It flows."),
        ("L''''Italie''' a 10<sup>6</sup> -{zh-cn:山; zh-tw:水;}-.\n[[分类:城市]]", "L'Italie a 10^6 山."),
        ("The {{USS|Iowa}} sank. It was old {{citation needed}}.", "It was old ."),
        ('It ran.<ref name="a" / > It fell.<ref>c</ref>', "It ran. It fell."),
        ("The sum <math>x^{{2}}</math> grows. It is large.", "It is large."),
    ],
)
def test_wikitext(wikitext, prose):
    assert " ".join(sentences_of(RawDocument(Format.DUMP, wikitext))) == prose


def test_a_dump_keeps_only_articles_once_in_any_language(cleaned):
    article = "[[Файл:Река|мини|Подпись.]]'''Река''' течёт на [[север]]. Она длинная.\n[[Категория:Реки]]"
    text = dump(
        ("Река", 0, "", article),
        ("Копия", 0, "", article + "\n{{заготовка}}"),
        ("Речка", 0, '<redirect title="Река"/>', "Перенаправление сюда."),
        ("Обсуждение:Река", 1, "", "Это обсуждение."),
        ("Пусто", 0, "", "{{заготовка}}"),
        namespaces='<namespace key="6">Файл</namespace><namespace key="14">Категория</namespace>',
    )
    assert cleaned(text) == [["Река течёт на север.", "Она длинная."]]


def test_every_source_format_gives_the_same_sentences(cleaned):
    paragraphs = [" ".join(document) for document in DOCUMENTS]
    extractor = [f"T\n\n{' '.join(d[:3])}\nEarly history.\n{' '.join(d[3:])}" for d in DOCUMENTS]
    in_tags = "".join(f'<doc id="1" title="T">\n{text}\n</doc>\n' for text in [*extractor, "T\n"])
    assert cleaned(PROSE) == cleaned(in_tags) == DOCUMENTS
    assert cleaned("\n".join(json.dumps({"id": 1, "url": "", "title": "T", "text": t}) for t in extractor)) == DOCUMENTS
    assert cleaned("\n".join(json.dumps({"text": text}) for text in paragraphs)) == DOCUMENTS

    book = [sentence for document in DOCUMENTS for sentence in document]
    wrapped = "CHAPTER I.\n\n" + "\n\n".join(textwrap.fill(text, 70) for text in paragraphs)
    assert cleaned(wrapped) == cleaned("\n\n".join(paragraphs)) == [book]
    frame = "By Project Gutenberg.\nTerms.\n*** START OF THIS PROJECT GUTENBERG EBOOK X ***\n{}\n"
    frame += "*** END OF THE PROJECT GUTENBERG EBOOK ***\n"
    licence = "*** START: FULL LICENSE ***\nYou may copy it.\n"
    assert cleaned(frame.format(wrapped) + licence + frame.format("It is _short_.") + licence) == [
        book,
        ["It is short."],
    ]


def test_only_the_licence_goes_from_around_a_book(cleaned):
    book = "The Project Gutenberg EBook\n*** START OF THE PROJECT GUTENBERG EBOOK ***\nIt began.\n"
    book += "*** END OF THE PROJECT GUTENBERG EBOOK ***\nDonate.\nSubscribe to our email newsletter.\n"
    assert cleaned(f"It was before.\n\n{book}\nIt was after.") == [["It was before."], ["It began."], ["It was after."]]
    assert cleaned(json.dumps({"text": book})) == [["It began."]]


def test_books_keep_indented_paragraphs_and_caseless_scripts():
    indented = "All rights reserved.\n" + "Chapter 1\n  It was a long\nday.\n" * 30
    assert sentences_of(RawDocument(Format.BOOK, indented)) == ["It was a long day."] * 30
    kept = ["他在BBC工作。", "「こんにちは」", "Part I liked best was the end."]
    assert sentences_of(RawDocument(Format.BOOK, "\n\n".join(["THE END.", *kept]))) == kept


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["If x <y then z. ", '<a b="', "[http://a {{b}} ", "<ref ", "{{a|]]", "-{", "[a"])
def test_markup_that_never_closes_does_not_stall_the_parser(unit):
    """Left to the parser, each of these takes quadratic time."""
    cleaned = list(clean_chunk([RawDocument(Format.DUMP, "It is fine.\n\n" + unit * 20_000)]))
    assert [sentences[0] for _, sentences in cleaned] == ([] if unit.startswith("{{") else ["It is fine."])


def test_documents_are_held_out_whole(cli, tmp_path):
    cli(
        "corpus",
        input_file=SAMPLE / "corpus.txt",
        output_file=tmp_path / "a",
        eval_file=tmp_path / "b",
        eval_fraction=0.4,
    )
    kept, held = ([d.splitlines() for d in (tmp_path / name).read_text().split("\n\n")] for name in "ab")
    assert kept and held and sorted(kept + held) == sorted(DOCUMENTS)


def test_broken_sources_are_refused(refused, tmp_path):
    whole = dump(*((str(n), 0, "", f"Page {n} is here.") for n in range(3000)))
    (tmp_path / "cut.bz2").write_bytes(bz2.compress(whole.encode())[:-200])
    bomb = '<?xml version="1.0"?><!DOCTYPE m [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><mediawiki>&b;</mediawiki>'
    cases = {
        tmp_path / "cut.bz2": "truncated",
        write(tmp_path / "cut.xml", whole[:5000]): "truncated",
        write(tmp_path / "bomb.xml", bomb): "entities",
        write(tmp_path / "deep.xml", "<mediawiki>" + "<a>" * 100): "limit of 30",
        write(tmp_path / "rows.jsonl", '{"text": "Fine."}\n{"body": "x"}'): 'line 2: no "text"',
        write(tmp_path / "deep.jsonl", '{"text": ' + "[" * 100_000): "line 1: not valid JSON",
    }
    for path, message in cases.items():
        error = refused("corpus", input_file=path, output_file=tmp_path / "out", num_workers=1)
        assert path.name in error and message in error and not (tmp_path / "out").exists()


def test_a_page_nested_too_deep_is_skipped_by_name(cli, tmp_path):
    text = dump(("Deep", 0, "", "{{a|" * 10_000 + "}}" * 10_000), ("Fine", 0, "", "It is fine."))
    assert '"Deep"' in cli("corpus", input_file=write(tmp_path / "in", text), output_file=tmp_path / "out")
    assert (tmp_path / "out").read_text() == "It is fine.\n"


MARKUP = [
    *"{}[]<>|='\n&;: .A",
    "{{",
    "}}",
    "[[",
    "]]",
    "{|",
    "|}",
    "<ref>",
    "</ref>",
    "<!--",
    "{{convert|",
    "{{frac",
    "&#",
]


@given(st.lists(st.sampled_from(MARKUP), max_size=40).map("".join), st.sampled_from([Format.DUMP, Format.EXTRACTOR]))
def test_no_markup_survives_any_input(text, format):
    for _, sentences in clean_chunk([RawDocument(format, text)]):
        assert all(s and s == s.strip() and not re.search(r"\n|\{\{|\[\[|<ref|&amp;", s) for s in sentences)


@pytest.mark.slow
def test_all_real_sources_come_out_as_prose(cli, tmp_path):
    log = cli("corpus", input_file=f"{data('wikipedia')},{data('books')}", output_file=tmp_path / "out")
    assert all(f"--input_format={name}" in log for name in ("dump", "extractor", "jsonl", "book")) and "1661-8" in log
    text = (tmp_path / "out").read_text()
    assert text.count("\n") > 100_000 and "Gutenberg-tm" not in text and "Project Gutenberg License" not in text
    assert len(re.findall(r"\{\{|\[\[|<ref|&amp;", text)) < text.count("\n") / 1000
    assert "\nCall me Ishmael.\n" in text and "fiancée" in text


def test_records_come_straight_from_mixed_sources(cli, records, tmp_path):
    pages = [(str(n), 0, "", " ".join(document)) for n, document in enumerate(DOCUMENTS[:6])]
    write(tmp_path / "in/a", dump(*pages))
    write(tmp_path / "in/b", "\n".join(json.dumps({"text": " ".join(document)}) for document in DOCUMENTS[4:]))
    assert "10 (2 duplicates dropped)" in cli("create-pretraining-data", **records | {"input_file": tmp_path / "in"})
    cli("create-pretraining-data", **records | {"input_file": SAMPLE / "corpus.txt", "output_file": tmp_path / "lines"})
    assert np.array_equal(
        read_records(tmp_path / "lines")["input_ids"], read_records(records["output_file"])["input_ids"]
    )


@pytest.mark.parametrize("lower", [True, False])
def test_a_trained_vocabulary_covers_its_text(cli, tmp_path, lower):
    cli("vocab", input_file=SAMPLE / "corpus.txt", output_file=tmp_path / "v", vocab_size=250, do_lower_case=lower)
    tokenizer = FullTokenizer(tmp_path / "v", lower)
    assert len(tokenizer.vocab) == 250 and tokenizer.vocab["[PAD]"] == 0 and tokenizer.vocabulary.looks_cased != lower
    assert tokenizer.tokenize("The pendulum") == ["the" if lower else "The", "pendulum"]
    assert "[UNK]" not in tokenizer.tokenize(PROSE + " unseen wordings")


def test_added_words_grow_the_model_and_keep_the_rest(cli, tmp_path):
    cli("vocab", input_file=SAMPLE / "corpus.txt", model=TF1, add_words=7, output_dir=tmp_path / "m")
    old, new = (open_model(str(path)) for path in (TF1, tmp_path / "m"))
    assert new.spec.config.vocab_size == 322 and new.spec.vocab.tokens[:315] == old.spec.vocab.tokens
    assert all(np.array_equal(new.tensors[name][: len(tensor)], tensor) for name, tensor in old.tensors.items())
    (index,), pieces = (model.spec.tokenizer().encode("pendulum") for model in (new, old))
    table = new.tensors["bert.embeddings.word_embeddings.weight"]
    assert np.allclose(table[index], table[pieces].mean(axis=0)) and len(new.tensors["cls.predictions.bias"]) == 322


def test_a_heading_and_a_short_paragraph_are_one_document(cli, refused, records, tmp_path):
    for name in ("gate", "shed"):
        text = f"The {name} code is 4172. It changes in January. Lock the {name} behind you. Cars park on the gravel."
        write(tmp_path / f"notes/{name}.md", f"# The {name}\n\n{text}\n")
    cli("corpus", input_file=tmp_path / "notes", output_file=tmp_path / "clean.txt")
    assert [len(each.splitlines()) for each in (tmp_path / "clean.txt").read_text().strip().split("\n\n")] == [4, 4]
    write(tmp_path / "notes/minutes.html", "<!DOCTYPE html>\n<html><p>The gate is shut.</p></html>")
    assert "minutes.html is HTML" in refused("corpus", input_file=tmp_path / "notes", output_file=tmp_path / "b.txt")


def test_a_small_texts_vocabulary_reads_the_characters_that_it_lacked(cli, tmp_path):
    corpus = write(tmp_path / "a.txt", "The gate is shut.\nThe shed is open.\n")
    cli("vocab", input_file=corpus, output_file=tmp_path / "v.txt", vocab_size=300, num_workers=1)
    assert len((tmp_path / "v.txt").read_text().splitlines()) == 300
    assert "[UNK]" not in FullTokenizer(str(tmp_path / "v.txt")).tokenize("Why fuzz 97 quick jobs?!")
