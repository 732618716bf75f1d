import json
import shutil

import pandas
import pytest
from corpora import DOCUMENTS, SENTENCES, encoder, ids, index_of
from helpers import TF1, finish, spawn, without_tensorflow, write
from samples import read_csv, write_csv

import bert_tf
from bert_tf.search.encoder import Encoder


def contents(index):
    return {id: index[id] for id in index}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder") / "model"
    encoder().save(folder)
    return folder


@pytest.fixture
def embedded(monkeypatch):
    """The texts of all passages that get embedded."""
    texts, original = [], Encoder.passage_vectors

    def recording(self, passages, length):
        texts.extend(text for _, text in passages)
        return original(self, passages, length)

    monkeypatch.setattr(Encoder, "passage_vectors", recording)
    return texts


def test_only_a_model_that_is_no_sentence_encoder_gets_a_warning(model, planted, planted_run, caplog):
    def warns(source):
        caplog.clear()
        bert_tf.Index.build(source, DOCUMENTS[:2])
        return "not a sentence encoder" in caplog.text

    assert not warns(model) and not warns(bert_tf.load(model))
    assert all(map(warns, [TF1, bert_tf.load(TF1, task="embedding", max_seq_length=32), planted, planted_run]))


def test_every_layout_gives_the_same_documents(tmp_path):
    rows = [
        {"id": "a b.md", "text": "Über uns.\n\nEin Café am Fluß, größer als früher."},
        {"id": "in/7.txt", "text": "=1+1"},
    ]
    frame = pandas.DataFrame(rows)
    frame.to_csv(tmp_path / "rows.csv", index=False, sep=";", encoding="utf-8-sig")
    frame.to_parquet(tmp_path / "rows.parquet")
    write(
        tmp_path / "beir/corpus.jsonl",
        "".join(json.dumps({"_id": r["id"], "text": r["text"], "metadata": {}}) + "\n" for r in rows),
    )
    write(tmp_path / "beir/queries.jsonl", '{"_id": "1", "text": "a query"}')
    for row, encoding in zip(rows, ["utf-16", "utf-8"], strict=True):
        write(tmp_path / "texts" / row["id"], row["text"].replace("\n", "\r\n"), encoding)
    write(tmp_path / "texts/.hidden.txt", "no")
    paths = [tmp_path / name for name in ("rows.csv", "rows.parquet", "beir", "texts", "texts/**/*")]
    for corpus in (frame, iter(rows), *paths):
        assert contents(index_of(corpus)) == {row["id"]: row for row in rows}, corpus


def test_all_running_text_is_searched_unless_a_column_is_named(tmp_path):
    rows = [[f"{at}", SENTENCES[at], SENTENCES[at + 9], "help"] for at in range(9)]
    path = write_csv(tmp_path / "faq.csv", ["Doc ID", "question", "answer", "kind"], rows)
    assert index_of(path)["1"] == {"id": "1", "text": f"{SENTENCES[1]}\n\n{SENTENCES[10]}", "kind": "help"}
    assert index_of(path, text_column="answer")[1]["question"] == SENTENCES[1]
    write(tmp_path / "collection.tsv", "".join(f"{at + 5}\t{text}\n" for at, text in enumerate(SENTENCES[:6])))
    assert index_of(tmp_path / "collection.tsv")["5"]["text"] == SENTENCES[0]


def test_other_files_in_a_folder_are_named(tmp_path, capsys):
    write(tmp_path / "report.pdf", "%PDF-")
    with pytest.raises(bert_tf.InputError, match=r"only 1 file \(.pdf\)"):
        index_of(tmp_path)
    write(tmp_path / "a.txt", "A dog.")
    assert list(index_of(tmp_path)) == ["a.txt"] and "leaving out 1 file (.pdf)" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"id": "d3", "text": "a"}, "row 40: the id 'd3' is repeated"),
        ({"text": "a"}, "row 40: the id must"),
        ({"id": 1, "body": "a"}, "row 40: the row has no text"),
    ],
)
def test_a_fault_in_the_last_row_is_found_before_any_work(embedded, row, cause):
    with pytest.raises(bert_tf.InputError, match=cause):
        index_of([*DOCUMENTS, row])
    assert not embedded


def test_an_empty_document_is_kept_and_never_found():
    index = index_of([{"id": 1, "text": " "}, {"id": 2, "text": None}, {"id": 3, "text": "", "title": "Dog"}])
    assert len(index) == 3 and ids(index.search("a dog")) == [3]
    index.remove(3)
    assert index.search("a dog") == []


def test_changes_embed_only_new_texts_and_equal_a_fresh_index(embedded, tmp_path):
    index_of().save(tmp_path)
    index = bert_tf.Index.load(tmp_path)
    changed = [DOCUMENTS[0] | {"lang": "it"}, DOCUMENTS[1] | {"text": "A walrus."}, {"id": 7, "text": "A boat."}]
    embedded.clear()
    index.add(changed)
    index.remove(["d2", "d3"])
    assert embedded == ["A walrus.", "A boat."] and len(bert_tf.Index.load(tmp_path)) == 40
    with pytest.raises(bert_tf.InputError, match="no document 'd2'"):
        index.remove(["d4", "d2"])
    index.save(tmp_path)
    saved, fresh = bert_tf.Index.load(tmp_path), index_of([*changed, *DOCUMENTS[4:]])
    assert contents(saved) == contents(fresh)
    for query in ("walrus", "the boat", SENTENCES[2]):
        scores = [{hit["id"]: hit["score"] for hit in each.search(query, 99)} for each in (saved, fresh)]
        assert scores[0] == pytest.approx(scores[1], abs=1e-4)


def test_a_removed_document_leaves_no_trace_in_the_folder(tmp_path):
    index = index_of([*DOCUMENTS, {"id": "x", "text": "zebrafish 4711", "lang": "klingon"}], index=tmp_path)
    assert b"zebrafish" in (tmp_path / "index.sqlite").read_bytes()
    index.remove("x")
    index.save(tmp_path)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"ebrafish" not in stored and b"klingon" not in stored


def test_rows_with_no_id_are_never_replaced_or_doubled():
    index = index_of(["a", "b", "a"])
    index.add(["c", "b"])
    assert contents(index) == {at: {"id": at, "text": text} for at, text in enumerate("abac")}
    index.add(["c", "a"], sync=True)
    assert list(index) == [0, 3]


def test_saving_replaces_only_the_state_that_was_loaded_and_keeps_other_files(tmp_path):
    index_of().save(tmp_path / "index")
    write(tmp_path / "index/notes.txt", "mine")
    first, second = bert_tf.Index.load(tmp_path / "index"), bert_tf.Index.load(tmp_path / "index")
    first.add({"id": "new", "text": "A dog."})
    first.save(tmp_path / "index")
    with pytest.raises(bert_tf.InputError, match="has changed since"):
        second.save(tmp_path / "index")
    with pytest.raises(bert_tf.InputError, match="not empty"):
        second.save(tmp_path)
    assert (tmp_path / "index/notes.txt").read_text() == "mine" and len(second) == 40 == len(second.search("a", 99))
    shutil.move(tmp_path / "index", tmp_path / "moved")
    assert len(bert_tf.Index.load(tmp_path / "moved")) == 41


def test_an_index_lives_on_a_store_too():
    index_of(index="memory://search/index").add(["x"])
    assert bert_tf.Index.load("memory://search/index").search("boat") == index_of().search("boat")


def test_a_damaged_index_and_a_newer_one_are_named(tmp_path):
    index_of().save(tmp_path)
    (tmp_path / "index.sqlite").write_bytes((tmp_path / "index.sqlite").read_bytes()[:9000])
    with pytest.raises(bert_tf.InputError, match="damaged"):
        bert_tf.Index.load(tmp_path)
    write(tmp_path / "index.json", '{"format_version": 99}')
    with pytest.raises(bert_tf.InputError, match="newer bert-tf"):
        bert_tf.Index.load(tmp_path)


def test_the_commands_follow_a_model_that_moves_and_refuse_another(cli, refused, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model, "model")
    write_csv(tmp_path / "rows.csv", DOCUMENTS[0], [row.values() for row in DOCUMENTS])
    assert "40 documents" in cli("index", model="model", corpus="rows.csv", index="index")
    monkeypatch.chdir(tmp_path / "index")
    cli("search", index=".", query="boat", top_k=2, where="lang=en")
    best = index_of().search("boat", 2, where="lang=en")
    assert capsys.readouterr().out.startswith(f"1. {best[0]['id']} ({best[0]['score']:.3f})\n   {best[0]['text'][:30]}")
    monkeypatch.chdir(tmp_path)
    shutil.move("model", "moved")
    assert "say where with --model" in refused("search", index="index", query="boat")
    encoder(seed=1).save("model")
    assert "has changed since" in refused("search", index="index", query="boat")
    assert "another model" in refused("index", index="index", corpus="rows.csv", model="model")
    assert "38 documents" in cli("index", index="index", remove="d1,d2", model="moved")
    write(tmp_path / "queries.csv", "query\n=boat\n")
    cli("search", index="index", queries="queries.csv", top_k=2, output_file="hits.csv")
    header, *rows = read_csv(tmp_path / "hits.csv")
    assert header[:5] == ["query_id", "query", "rank", "id", "text"] and [row[1:3] for row in rows] == [
        ["'=boat", "1"],
        ["'=boat", "2"],
    ]
    assert "may not be empty" in refused("search", index="index", query="")


@pytest.mark.slow
def test_a_killed_run_goes_on_and_ends_as_a_whole_one(cli, refused, model, embedded, tmp_path):
    rows = [[at, f"{SENTENCES[at % 40]} {at}"] for at in range(1300)]
    flags = {
        "model": model,
        "corpus": write_csv(tmp_path / "rows.csv", ["id", "text"], rows),
        "split_documents": "false",
    }
    kill = """
import os
from bert_tf.search.store import Store
def put(self, document, put=Store.put):
    if document.id == "700": os.kill(os.getpid(), 9)
    return put(self, document)
Store.put = put
"""
    finish(spawn("index", before=kill, index=tmp_path / "killed", **flags), code=-9)
    assert "not finished" in refused("search", index=tmp_path / "killed", query="a")
    assert "Going on" in cli("index", index=tmp_path / "killed", **flags) and len(embedded) == 1300 - 512
    cli("index", index=tmp_path / "whole", **flags)
    killed, whole = (bert_tf.Index.load(tmp_path / name) for name in ("killed", "whole"))
    assert killed.search("the boat 700", 2000) == whole.search("the boat 700", 2000)
    assert sorted(path.name for path in (tmp_path / "killed").iterdir()) == sorted(
        path.name for path in (tmp_path / "whole").iterdir()
    )


@pytest.mark.slow
def test_exports_share_the_models_index_and_need_no_tensorflow(served, tmp_path):
    model = encoder("dot")
    bert_tf.Index.build(model, DOCUMENTS, tmp_path / "index")
    expected = bert_tf.Index.load(tmp_path / "index").search("the boat", 3)
    for name, options in {"saved": {}, "onnx": {"format": "onnx"}}.items():
        model.export(tmp_path / name, **options)
        hits = bert_tf.Index.load(tmp_path / "index", tmp_path / name).search("the boat", 3)
        assert hits == [hit | {"score": pytest.approx(hit["score"], abs=1e-4)} for hit in expected]
    served("squad").export(tmp_path / "reader", format="onnx")
    write_csv(tmp_path / "rows.csv", ["id", "text"], [["new", "A walrus."]])
    write_csv(tmp_path / "pairs.csv", ["query", "doc_id"], [["walrus", "new"]])
    lines = [
        "index --index=index --model=onnx --corpus=rows.csv",
        "search --index=index --query=walrus",
        "ask --index=index --question=walrus --reader=reader",
        "evaluate --index=index --queries=pairs.csv",
    ]
    shown = without_tensorflow(*lines, cwd=tmp_path)
    assert shown.startswith("1. new") and '{"answer": ' in shown and "BM25 1.000 1.000 1.000" in " ".join(shown.split())


def test_a_file_of_an_indexed_folder_replaces_itself_and_another_folders_does_not(tmp_path):
    for name in ("help/a.md", "help/in/b.txt", "other/a.md"):
        write(tmp_path / name, f"{name}\nsecond line")
    index_of(tmp_path / "help", index=tmp_path / "help/index")
    write(tmp_path / "help/in/b.txt", "new\ntext")
    for corpus in ("help/in/b.txt", "help/a.md", "other", "help"):
        index = index_of(tmp_path / corpus, index=tmp_path / "help/index")
    assert list(index) == ["a.md", "in/b.txt", "other/a.md"] and index["in/b.txt"]["text"] == "new\ntext"
    (tmp_path / "help/in/b.txt").rename(tmp_path / "help/in/c.txt")
    index.add(tmp_path / "help/in", sync=True)
    assert sorted(index) == ["a.md", "in/c.txt", "other/a.md"]


def test_a_product_is_found_by_its_name_and_filtered_by_a_value_with_a_comma():
    rows = [["Z2", "Zephyr 2", SENTENCES[0], "Coats, jackets"], ["B1", "Boreas", SENTENCES[1], "Coats"]]
    index = index_of(pandas.DataFrame(rows, columns=["SKU", "Product Name", "Description", "Category"]))
    assert (
        ids(index.search("zephyr", method="bm25"))
        == ["Z2"]
        == ids(index.search("a", where="category=Coats, jackets, id!=B"))
    )


def test_each_table_of_a_folder_has_its_own_columns(tmp_path):
    write_csv(tmp_path / "a.csv", ["id", "question", "answer"], [["a", SENTENCES[0], SENTENCES[1]]])
    write_csv(tmp_path / "b.csv", ["id", "answer"], [["b", SENTENCES[2]]])
    write(tmp_path / "README.md", "About these files.")
    index = index_of(tmp_path)
    index.add([{"id": "c", "question": SENTENCES[3], "answer": "No."}])
    assert [index[id]["text"] for id in index] == ["\n\n".join(SENTENCES[:2]), SENTENCES[2], f"{SENTENCES[3]}\n\nNo."]
    write(tmp_path / "notes.txt", "A note.")
    with pytest.raises(bert_tf.InputError, match="both texts and tables"):
        index_of(tmp_path)


def test_a_late_title_is_searched_and_an_id_filters():
    index = index_of([*({"text": "a"} for _ in range(300)), {"text": "b", "title": "Walrus"}])
    assert ids(index.search("walrus", method="bm25")) == [300] == ids(index.search("a", where="id>=300"))


def test_an_update_keeps_the_folders_model_and_reads_a_corpus_that_lies_in_it(model, tmp_path):
    index_of(index=tmp_path)
    weights = (tmp_path / "encoder/model.safetensors").read_bytes()
    index = bert_tf.Index.build(model, write(tmp_path / "new.csv", "id,text\nn,A dog.\n"), tmp_path, sync=True)
    assert list(index) == ["n"] and (tmp_path / "encoder/model.safetensors").read_bytes() == weights
    with pytest.raises(bert_tf.InputError, match="reads only 8"):
        bert_tf.Index.load(tmp_path, bert_tf.load(model, max_seq_length=8)).add(["A boat."])
