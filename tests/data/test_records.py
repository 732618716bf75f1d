import bz2
import gzip
import json
import os
import random
from collections import Counter
from pathlib import Path

import fsspec
import numpy as np
import pyarrow
import pytest
import scipy.stats
import tensorflow as tf
from helpers import TF1, finish, read_records, spawn, write
from hypothesis import given
from hypothesis import strategies as st

from data_prep.corpus import sources
from data_prep.pretraining import pipeline
from data_prep.pretraining.masking import Masking, mask
from data_prep.records.encoding import encode_records
from data_prep.records.framing import split_records
from data_prep.text.sequences import fit_pair
from data_prep.text.vocab import Vocab

VOCAB = Vocab.read(str(TF1 / "vocab.txt"))
CLS, SEP, MASK = (VOCAB.ids[token] for token in ("[CLS]", "[SEP]", "[MASK]"))
CREATE = "create-pretraining-data"
DOCUMENTS, WORDS = 60, 300


@pytest.fixture
def numbered(tmp_path, records, monkeypatch):
    """Every word is its own token, and tells its document and its place there. Chunks and parts are small."""
    monkeypatch.setattr(sources, "CHUNK_CHARS", 10_000)
    monkeypatch.setattr(pipeline, "_PART_TOKENS", 30_000)
    words = [f"w{index}" for index in range(DOCUMENTS * WORDS)]
    sentences = [" ".join(words[at : at + 6]) + "\n" * (1 + ((at + 6) % WORDS == 0)) for at in range(0, len(words), 6)]
    vocab = write(tmp_path / "numbered.vocab", "\n".join([*words, "[UNK]", "[CLS]", "[SEP]", "[MASK]"]))
    return records | {"input_file": write(tmp_path / "numbered.txt", "".join(sentences)), "vocab_file": vocab}


def segments(path):
    """Each record's two texts with the masking undone, and its label."""
    features = read_records(path)
    for row, ids in enumerate(features["input_ids"]):
        used = features["masked_lm_weights"][row] > 0
        ids[features["masked_lm_positions"][row][used]] = features["masked_lm_ids"][row][used]
        ids = ids[: features["input_mask"][row].sum()]
        split = len(ids) - features["segment_ids"][row].sum()
        assert list(ids[[0, split - 1, -1]] - DOCUMENTS * WORDS) == [1, 2, 2]
        yield ids[1 : split - 1], ids[split:-1], features["next_sentence_labels"][row, 0]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@given(
    st.lists(st.lists(st.integers(0, 2**40) | st.integers(0, 300), min_size=70, max_size=70), min_size=1, max_size=3)
)
def test_bulk_encoding_equals_protobuf(rows):
    ints = np.array(rows)
    floats = ints[:, :3].astype(np.float32) / 7
    for record, a, b in zip(split_records(encode_records({"a": ints, "b": floats})[0], ""), ints, floats, strict=True):
        expected = tf.train.Example()
        expected.features.feature["a"].int64_list.value.extend(a)
        expected.features.feature["b"].float_list.value.extend(b)
        assert record == expected.SerializeToString(deterministic=True)


@given(st.integers(0, 40), st.integers(0, 40), st.integers(2, 50))
def test_truncation_takes_from_the_longer_text(first, second, room):
    kept = [first, second]
    while sum(kept) > room:
        kept[kept[0] <= kept[1]] -= 1
    assert list(fit_pair(first, second, room)) == kept


def test_schema_and_statistics_are_the_originals(cli, records):
    report = cli(CREATE, **records, max_predictions_per_seq=5, dupe_factor=50)
    ours, original = read_records(records["output_file"]), read_records(TF1 / "pretrain.tfrecord")
    assert {n: (v.shape[1], v.dtype) for n, v in ours.items()} == {
        n: (v.shape[1], v.dtype) for n, v in original.items()
    }
    assert len(ours["input_ids"]) / 50 == pytest.approx(len(original["input_ids"]) / 2, rel=0.15)
    assert ours["input_mask"].mean() == pytest.approx(original["input_mask"].mean(), abs=0.05)
    assert sorted(os.listdir(records["output_file"].parent)) == ["records", "records.manifest.json"]
    manifest = json.loads(Path(f"{records['output_file']}.manifest.json").read_text())
    assert manifest["num_records"] == len(ours["input_ids"]) and manifest["about"]["vocab_sha256"] == VOCAB.sha256
    assert f"padding       {1 - ours['input_mask'].mean():.1%}" in report
    assert f"random pairs  {ours['next_sentence_labels'].mean():.1%}" in report and "Warning" not in report


def test_pairs_are_true_or_from_another_document_and_well_shuffled(cli, numbered):
    cli(CREATE, **numbered)
    pairs = list(segments(numbered["output_file"]))
    for first, second, is_random in pairs:
        assert (np.diff(first) == 1).all() and (np.diff(second) == 1).all()
        assert (first[0] // WORDS != second[0] // WORDS) == is_random
        assert is_random or 0 < second[0] - first[-1] < 8  # Truncation may take a few tokens between them.
    documents = np.array([first[0] // WORDS for first, _, _ in pairs])
    assert 0.48 < np.mean([label for _, _, label in pairs]) < 0.65
    assert (documents[1:] == documents[:-1]).mean() < 0.06
    assert len(set(documents[:400])) > 0.9 * DOCUMENTS
    assert abs(np.corrcoef(documents, np.arange(len(documents)))[0, 1]) < 0.05
    assert 0.02 < np.mean([len(a) + len(b) < 24 for a, b, _ in pairs]) < 0.4


def test_full_sequences_hold_every_token_once(cli, numbered):
    cli(CREATE, **numbered, next_sentence=False, mask_at_training=True)
    features = read_records(numbered["output_file"])
    assert features.keys() == {"input_ids", "input_mask", "segment_ids"} and not features["segment_ids"].any()
    ids = features["input_ids"][features["input_mask"] > 0]
    assert sorted(ids[ids < DOCUMENTS * WORDS]) == list(range(DOCUMENTS * WORDS))


def test_shuffle_groups_lose_and_repeat_nothing(cli, numbered, monkeypatch, tmp_path):
    cli(CREATE, **numbered, mask_at_training=True)
    monkeypatch.setattr(pipeline, "_SHUFFLE_CHUNKS", 3)
    cli(CREATE, **numbered | {"output_file": tmp_path / "grouped"}, mask_at_training=True, num_shards=5)
    grouped = read_records(*tmp_path.glob("grouped-*5"))["input_ids"]
    assert sorted(grouped.tolist()) == sorted(read_records(numbered["output_file"])["input_ids"].tolist())


def random_batch(seed, rows, length):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, (length - 3) // 2 + 1, (rows, 2))
    return VOCAB.template.lay_out([[rng.integers(10, len(VOCAB), size) for size in pair] for pair in sizes], length)


@given(st.integers(0, 999), st.integers(5, 70), st.integers(1, 12), st.booleans())
def test_masking_keeps_its_rules(seed, length, slots, whole_words):
    batch = random_batch(seed, 6, length)
    masking = Masking(max_predictions_per_seq=slots, do_whole_word_mask=whole_words)
    masked = mask(batch, VOCAB, masking, [seed])
    for row, ids in enumerate(batch["input_ids"]):
        used = masked["masked_lm_weights"][row] > 0
        positions = masked["masked_lm_positions"][row][used]
        budget = min(slots, max(1, round(batch["input_mask"][row].sum() * 0.15)))
        assert len(positions) <= budget if whole_words else len(positions) == budget
        assert (np.diff(positions) > 0).all() and not {0, CLS, SEP} & set(ids[positions])
        assert (masked["masked_lm_ids"][row][used] == ids[positions]).all()
        assert set(np.flatnonzero(masked["input_ids"][row] != ids)) <= set(positions)
        for at in np.flatnonzero(VOCAB.continues_word[ids]) if whole_words else ():
            assert ids[at - 1] in (CLS, SEP) or (at in positions) == (at - 1 in positions)
    tail = mask({name: values[4:] for name, values in batch.items()}, VOCAB, masking, [seed], first_row=4)
    assert (tail["input_ids"] == masked["input_ids"][4:]).all()


@pytest.mark.parametrize("rates", [(0.8, 0.1), (0.0, 0.8), (1.0, 0.0)])
def test_masking_rates_pass_a_statistical_test(rates):
    batch = VOCAB.template.lay_out([(np.full(97, 50), [50] * 20)] * 4000, 128)
    masked = mask(batch, VOCAB, Masking(mask_token_prob=rates[0], random_token_prob=rates[1]), [1])
    used = masked["masked_lm_weights"] > 0
    assert used.sum() / batch["input_mask"].sum() == 0.15
    shown = np.take_along_axis(masked["input_ids"], masked["masked_lm_positions"], axis=1)[used]
    by_chance = rates[1] / len(VOCAB)  # A random token can be [MASK] or the original.
    for token, share in ((MASK, rates[0] + by_chance), (50, 1 - sum(rates) + by_chance)):
        assert scipy.stats.binomtest(int((shown == token).sum()), len(shown), share).pvalue > 0.001
    assert scipy.stats.chisquare(list(Counter(masked["masked_lm_positions"][used]).values())).pvalue > 0.001


@pytest.mark.slow
def test_workers_beam_and_a_killed_run_write_the_same_bytes(cli, records, tmp_path):
    lines = (TF1 / "corpus.txt").read_text().split("\n")
    text = "\n".join(random.Random(0).choices(lines, k=60_000))
    flags = records | {"input_file": write(tmp_path / "big.txt", text), "num_shards": 3, "dupe_factor": 1}

    def into(name, **changes):
        return flags | {"output_file": tmp_path / name / "records"} | changes

    cli(CREATE, **into("one"))
    cli(CREATE, **into("two", num_workers=2))
    finish(spawn(CREATE, **into("beam", num_workers=2, use_beam=True, job_name="passes-through")))
    kill_in_second_shard = (
        "import os\nfrom data_prep.io import files\nrename = files.rename\n"
        "files.rename = lambda a, b: os.kill(os.getpid(), 9) if b.endswith('00001-of-00003') else rename(a, b)"
    )
    finish(spawn(CREATE, before=kill_in_second_shard, **into("killed")), code=-9)
    first = tmp_path / "killed/records-00000-of-00003"
    assert list((tmp_path / "killed").glob("records-*3")) == [first]
    for kind in ("tokens", "rows", "part"):  # As a power cut can leave them.
        path = max(tmp_path.glob(f"killed/.*.work/*.{kind}"))
        path.write_bytes(bytes(path.stat().st_size))
    written_at = first.stat().st_mtime_ns
    assert "Keeping 1 of 3" in cli(CREATE, **into("killed"))
    assert first.stat().st_mtime_ns == written_at
    assert all(contents(tmp_path / name) == contents(tmp_path / "one") for name in ("two", "beam", "killed"))


def test_a_comma_list_is_filled_evenly_and_gzip_holds_the_same_records(cli, records, tmp_path):
    cli(CREATE, **records | {"output_file": f"{tmp_path}/a,{tmp_path}/b"})
    cli(CREATE, **records | {"output_file": f"{tmp_path}/c,{tmp_path}/d"}, gzip_compress=True)
    a, b = (read_records(tmp_path / name)["input_ids"] for name in "ab")
    assert abs(len(a) - len(b)) <= 1
    assert (read_records(tmp_path / "c", compression="GZIP")["input_ids"] == a).all()
    assert (tmp_path / "c").stat().st_size < (tmp_path / "a").stat().st_size / 3


def test_other_settings_replace_finished_records(cli, records):
    cli(CREATE, **records)
    before = records["output_file"].read_bytes()
    assert "Keeping" not in cli(CREATE, **records, random_seed=1)
    assert records["output_file"].read_bytes() != before


@pytest.mark.slow
def test_remote_paths_from_text_to_a_trained_model(cli, records, pretraining):
    memory = fsspec.filesystem("memory")
    memory.pipe("/remote/in/a.txt", (TF1 / "corpus.txt").read_bytes())
    cli(CREATE, **records)
    cli(CREATE, **records | {"input_file": "memory://remote/in/*", "output_file": "memory://remote/out/r"})
    assert memory.cat("/remote/out/r") == records["output_file"].read_bytes()
    assert len(memory.ls("/remote/out")) == 2
    remote = {"input_file": "memory://remote/out/*", "output_dir": "memory://remote/run"}
    cli("pretrain", **pretraining | remote, export_dir="memory://remote/export")
    assert memory.exists("/remote/run/model/model.safetensors") and memory.exists("/remote/export/1/saved_model.pb")


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 guessed": lambda text: text.encode("utf-16-le"),
    "latin-1 guessed": lambda text: text.encode("latin-1"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "zstd": lambda text: pyarrow.compress(text.encode(), "zstd", asbytes=True),
    "spaces": lambda text: text.replace("\n\n", "\n \t\n\n").encode(),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_text_as_people_save_it_gives_the_same_records(cli, records, tmp_path, form):
    text = (TF1 / "corpus.txt").read_text().encode("latin-1", "ignore").decode("latin-1")
    (tmp_path / "saved").write_bytes(SAVED_AS[form](text))
    cli(CREATE, **records | {"input_file": write(tmp_path / "clean", text)})
    log = cli(CREATE, **records | {"input_file": tmp_path / "saved", "output_file": tmp_path / "again"})
    assert (tmp_path / "again").read_bytes() == records["output_file"].read_bytes()
    assert ("is read as" in log) == (form == "latin-1 guessed")


def test_bad_input_is_refused_and_writes_nothing(refused, records, tmp_path):
    no_mask = write(tmp_path / "v.txt", VOCAB.to_text().replace("[MASK]\n", ""))
    cases = [
        ({"input_file": tmp_path / "none*"}, "no file matches"),
        ({"input_file": write(tmp_path / "empty", " \n\n")}, "empty"),
        ({"input_file": write(tmp_path / "invisible", "\u200b\n")}, "no prose"),
        ({"input_file": write(tmp_path / "long", "word " * 10_000_000)}, "line 1: longer than the limit of 10,000,000"),
        ({"input_file": TF1 / "pretrain.tfrecord"}, "not a text file"),
        ({"vocab_file": no_mask}, "v.txt has no [MASK]"),
        ({"output_file": records["input_file"]}, "both an input and an output"),
        ({"num_shards": 999}, "too few for 999"),
        ({"masked_lm_prob": 15}, "--masked_lm_prob is 15.0, but must be at most 1"),
        ({"max_seq_lenght": 5}, "Did you mean: max_seq_length"),
    ]
    for changes, message in cases:
        assert message in refused(CREATE, **records | changes)
        assert not list(tmp_path.glob("out/records*"))


def test_one_sentence_documents_get_a_warning(cli, records, tmp_path):
    log = cli(CREATE, **records | {"input_file": write(tmp_path / "in", "The dog.\n\nThe boat.\n\nThe mill.\n")})
    assert "lopsided: 100%" in log and "one sentence" in log


def test_text_with_no_blank_line_is_cut_and_warned_about(cli, records, tmp_path):
    text = "he did n't look back .\nshe was gone . it was late .\n" * 1600
    log = cli(CREATE, **records | {"input_file": write(tmp_path / "in", text)}, dupe_factor=1)
    assert "cut into documents of 1,000 lines" in log and "documents     4\n" in log and "sentences     3,200" in log
    assert '100% of the "random" sentences come from the same document' in log
