from collections import Counter

import numpy as np
import pytest
from helpers import TINY, data, hub
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.model.config import BertConfig
from bert_tf.training import loop
from bert_tf.training.batches import Examples
from bert_tf.training.cluster import Cluster
from bert_tf.training.loop import Phase, plan_execution
from bert_tf.training.options import Hardware
from data_prep.datasets import glue, texts
from data_prep.io import files
from data_prep.io.sources import Source
from data_prep.records import reader
from data_prep.records.manifest import SUFFIX, Manifest, records_per_block
from data_prep.records.reader import RecordSet
from data_prep.records.writer import Blocks, encode_blocks, write_records
from data_prep.text.wordpiece import FullTokenizer


def examples_of(path):
    return Examples(RecordSet([str(path)], f"{path}.index"), BertConfig(vocab_size=10**6))


def numbered(path, count, block=1, compress=False):
    ids = np.arange(count)[:, None]
    blocks = encode_blocks({"input_ids": ids, "input_mask": 0 * ids + 1, "segment_ids": 0 * ids}, block, compress)
    write_records(str(path), [blocks], {}, compress)
    return examples_of(path)


def stream(examples, steps, size, seed=0):
    return np.concatenate([batch["input_ids"][:, 0] for batch in examples.shuffled(steps, size, range(size), seed)])


@settings(max_examples=30)
@given(st.integers(1, 60), st.integers(1, 9), st.integers(2, 12), st.booleans())
def test_each_epoch_holds_every_record_once_however_it_is_reached(tmp_path_factory, count, block, size, compress):
    examples = numbered(tmp_path_factory.mktemp("records") / "r", count, block, compress)
    steps = 2 * count // size + 1
    ids = stream(examples, range(steps), size)
    assert sorted(ids[:count]) == sorted(ids[count : 2 * count]) == list(range(count))
    assert list(next(examples.in_order([np.arange(count)]))["input_ids"][:, 0]) == list(range(count))
    fresh = examples_of(examples.records.paths[0])
    (last,) = fresh.shuffled(range(steps - 1, steps), size, range(1, size), 0)
    assert list(last["input_ids"][:, 0]) == list(ids[1 - size :])


def test_a_sorted_file_is_shuffled_in_full_each_epoch(tmp_path):
    examples = numbered(tmp_path / "r", 1000)
    first, second = stream(examples, range(40), 50).reshape(2, 20, 50)
    assert all(0.25 < (batch < 500).mean() < 0.75 for batch in (*first, *second))
    assert max(len(set(a) & set(b)) for a in first for b in second) < 12
    assert not np.array_equal(first.ravel(), stream(examples, range(20), 50, seed=1))


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, read_range = [], files.read_range
    monkeypatch.setattr(files, "read_range", lambda path, a, b: sizes.append(b - a) or read_range(path, a, b))
    return sizes


@pytest.fixture
def large(monkeypatch):
    """Has a small file read as a large one is, a block at a time."""
    monkeypatch.setattr(reader, "_LOCAL_BYTES_IN_MEMORY", 0)


@pytest.mark.parametrize("compress", [False, True])
def test_a_small_file_is_read_once_and_gives_the_batches_of_a_large_one(tmp_path, bytes_read, request, compress):
    examples = numbered(tmp_path / "r", 100, 3, compress)
    (tmp_path / "r").rename(tmp_path / "moved")
    from_memory = stream(examples, range(30), 8)
    (tmp_path / "moved").rename(tmp_path / "r")
    request.getfixturevalue("large")
    assert np.array_equal(stream(examples_of(tmp_path / "r"), range(30), 8), from_memory) and bytes_read


def test_a_worker_reads_only_its_own_part(tmp_path, bytes_read, large):
    examples = numbered(tmp_path / "r", 8000, block=16)
    assert len(list(examples.shuffled(range(1000), 8, range(4, 8), 0))) == 1000
    assert 0.49 < sum(bytes_read) / (tmp_path / "r").stat().st_size < 0.52


def real_share(examples):
    """Of the token slots that the accelerator path computes on in one pass over the data."""
    budget = plan_execution(Cluster(Hardware(xla=True)), Phase(examples, 32, range(1)), 0).token_budget
    real = slots = 0
    for batch in examples.shuffled(range(examples.count // 32), 32, range(32), 0):
        mask = batch["input_mask"]
        real += mask.sum()
        slots += mask.size if budget is None else -(-mask.sum() // budget) * budget
    print(f"budget {budget}: {real / slots:.1%} real tokens")
    return real / slots


@pytest.mark.slow
def test_packing_fills_mrpc_batches(tmp_path):
    mrpc = glue.find_data_set("mrpc")
    rows = glue.read_split(Source(str(data("glue/MRPC/train.tsv"))), mrpc.columns, mrpc, "")
    features = texts.classification_features(rows, mrpc.labels, FullTokenizer(hub(TINY) + "/vocab.txt"), 128, Counter())
    write_records(str(tmp_path / "r"), map(encode_blocks, features), {})
    assert real_share(examples_of(tmp_path / "r")) >= 0.85


@pytest.mark.slow
def test_packing_fills_long_wikipedia_batches(cli, tmp_path):
    text = data("wikipedia/enwiki-2015-doc-10shards.txt.gz")
    flags = {"max_seq_length": 512, "mask_at_training": True, "vocab_file": hub(TINY)}
    cli("create-pretraining-data", input_file=text, output_file=tmp_path / "r", **flags)
    assert real_share(examples_of(tmp_path / "r")) >= 0.85


@pytest.mark.slow
def test_resuming_in_a_gigabyte_file_reads_under_five_percent(
    cli, records, pretraining, tmp_path, bytes_read, monkeypatch
):
    cli("create-pretraining-data", **records | {"max_seq_length": 64}, dupe_factor=400)
    small = Manifest.read(f"{records['output_file']}{SUFFIX}")
    sizes = np.diff([*small.block_offsets, small.num_bytes])
    repeats = 10**9 // small.num_bytes + 1
    firsts = np.arange(0, len(sizes), records_per_block(repeats * small.num_records) // small.block_records[0])
    merged = (np.add.reduceat(values, firsts).tolist() for values in (sizes, small.block_records))
    big = tmp_path / "big"
    manifest = write_records(str(big), [Blocks(records["output_file"].read_bytes(), *merged)] * repeats, small.about)
    try:
        middle = manifest.num_records // 32 // 2
        flags = pretraining | {"input_file": big, "num_train_steps": middle + 1}
        with monkeypatch.context() as patch:  # Begin in the middle, so that there is a checkpoint there.
            patch.setattr(loop, "State", lambda state=loop.State: state(step=middle - 1))
            patch.setattr(loop.Checkpoints, "restore", lambda *_: None)
            cli("pretrain", **flags, save_checkpoints_steps=1)
        for folder in ("model", f"checkpoints/step-{middle + 1:08d}"):
            files.remove(str(tmp_path / "run" / folder))
        bytes_read.clear()
        opened, open_binary = [], files.open_binary
        monkeypatch.setattr(files, "open_binary", lambda path, *mode: opened.append(path) or open_binary(path, *mode))
        assert f"Resuming from step {middle:,}" in cli("pretrain", **flags)
        print(f"read {sum(bytes_read):,} of {manifest.num_bytes:,} bytes")
        assert manifest.num_bytes > 10**9 and 0 < sum(bytes_read) < 0.05 * manifest.num_bytes and str(big) not in opened
    finally:
        big.unlink()
