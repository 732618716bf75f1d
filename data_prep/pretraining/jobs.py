"""The four kinds of job that turn chunks of text into shards: tokenize, pair, mask and assemble.

A job reads and writes only files, depends only on its arguments, and writes its summary last. So jobs can
run anywhere, in any order within their stage, and a finished one need not run again.
Each random step seeds a generator of its own with `random_seed`, a constant for that step, and the job's index.
"""

import contextlib
import io
import json
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from data_prep.corpus.documents import Format, RawDocument, clean_chunk, content_hash
from data_prep.io import atomic, files
from data_prep.io.workers import ready_batches
from data_prep.pretraining import pairs
from data_prep.pretraining.masking import Masking, mask
from data_prep.records.writer import Blocks, encode_blocks, write_records
from data_prep.text.tokenizer import Tokenizer, read_vocab, tokenizer_for
from data_prep.text.vocab import Vocab

_PAIR_SLAB = 4096  # Rows are built this many at a time, which bounds memory whatever the dupe factor.
_MASK_SLAB_TOKENS = 1 << 18  # A slab stays in the CPU's cache from its masking to its writing.


@dataclass(frozen=True)
class RecordSettings:
    """Everything besides the text that decides the records. With no `masking`, training masks them."""

    vocab_sha256: str
    do_lower_case: bool
    pairing: pairs.Pairing
    masking: Masking | None
    random_seed: int
    gzip_compress: bool


@lru_cache(maxsize=1)
def _tokenizer(vocab_path: str, do_lower_case: bool) -> Tokenizer:
    return tokenizer_for(read_vocab(vocab_path), do_lower_case)


@dataclass(frozen=True)
class WorkFolder:
    """The scratch files of one run. Names derive from content, so another run's leftovers are never misread."""

    path: str
    settings: RecordSettings
    vocab_name: str

    def file(self, name: str, kind: str) -> str:
        return os.path.join(self.path, f"{name}.{kind}")

    @property
    def vocab_path(self) -> str:
        return self.file(self.settings.vocab_sha256[:16], self.vocab_name)

    @property
    def tokenizer(self) -> Tokenizer:
        return _tokenizer(self.vocab_path, self.settings.do_lower_case)

    @property
    def vocab(self) -> Vocab:
        return self.tokenizer.vocabulary

    def summary(self, name: str) -> dict[str, Any]:
        return json.loads(files.read_bytes(self.file(name, "json")))


@dataclass(frozen=True)
class Job:
    work: WorkFolder
    name: str

    product: ClassVar[str]  # The extension of the file that the job leaves for the next stage.

    @property
    def finished(self) -> bool:
        """Whether the job's output matches its summary's checksum.

        Scratch files are never synced, so a power cut may have corrupted them.
        """
        try:
            return self.work.summary(self.name)["crc32c"] == self._checksum()
        except (FileNotFoundError, ValueError):
            return False

    def run(self) -> None:
        if not self.finished:
            summary = self.compute() | {"crc32c": self._checksum()}
            self.store("json", json.dumps(summary).encode())

    def _checksum(self) -> int:
        return files.crc32c(self.work.file(self.name, self.product))

    def compute(self) -> dict[str, Any]:
        raise NotImplementedError

    def store(self, kind: str, content: bytes) -> None:
        atomic.write_bytes(self.work.file(self.name, kind), content, durable=False)


@dataclass(frozen=True)
class Tokenize(Job):
    """Turns raw documents into their tokens, and the offsets at which each sentence and document ends."""

    product = "tokens"

    def compute(self) -> dict[str, Any]:
        chunk = [RawDocument(*fields) for fields in json.loads(files.read_bytes(self.work.file(self.name, "text")))]
        tokenizer = self.work.tokenizer
        vocab = self.work.vocab
        tokens = [np.empty(0, np.int32)]
        sizes = [np.zeros(1, np.int64)]  # The sentences' lengths, after a 0 that starts their running sum.
        firsts = [0]  # The index of each document's first sentence, and then the number of sentences.
        origins = []
        summaries = []
        for raw, sentences in clean_chunk(chunk):
            ids, counts = tokenizer.encode_lines(sentences)
            if len(ids):
                tokens.append(ids)
                sizes.append(counts[counts > 0])
                firsts.append(firsts[-1] + len(sizes[-1]))
                origins.append(raw.origin)
                summaries.append(
                    {
                        # Sentence-per-line text is taken as it is, repeats included.
                        "hash": None if raw.format == Format.LINES else content_hash(sentences),
                        "sentences": len(sizes[-1]),
                        "tokens": len(ids),
                        "unknown_tokens": int(np.count_nonzero(ids == vocab.unknown_id)),
                    }
                )
        archive = io.BytesIO()
        token_array = np.concatenate(tokens).astype(pairs.row_dtype(vocab))
        np.savez(archive, tokens=token_array, bounds=np.concatenate(sizes).cumsum(), firsts=firsts, origins=origins)
        self.store(self.product, archive.getvalue())
        return {"documents": summaries}


@dataclass(frozen=True)
class Chunk:
    """A tokenized chunk. `duplicates` holds the indices of its documents that repeat earlier ones, and are left out."""

    name: str
    duplicates: frozenset[int]


@dataclass(frozen=True)
class Pair(Job):
    """Cuts a chunk into sequences, stored as rows in random order. Random sentences come from it and from `others`."""

    product = "rows"
    index: int
    chunk: Chunk
    others: tuple[Chunk, ...]

    def compute(self) -> dict[str, Any]:
        settings = self.work.settings
        tokens, pool, num_own = self._load([self.chunk, *self.others])
        room = self.work.vocab.template.room(settings.pairing.max_seq_length, int(settings.pairing.next_sentence))
        if settings.pairing.next_sentence:
            pool = pairs.with_long_sentences_cut(pool, room)
        rng = np.random.default_rng([settings.random_seed, 1, self.index])
        chosen = pairs.choose_pairs(pool, num_own, settings.pairing, self.work.vocab.template, rng)
        chosen = chosen[rng.permutation(len(chosen))]
        tokens = np.pad(tokens, settings.pairing.max_seq_length)
        with atomic.new_file(self.work.file(self.name, self.product), durable=False) as file:
            for at in range(0, len(chosen), _PAIR_SLAB):
                rows = pairs.build_rows(chosen[at : at + _PAIR_SLAB], tokens, self.work.vocab, settings.pairing, rng)
                file.write(rows.tobytes())
        sizes = chosen[:, 1] - chosen[:, 0] + chosen[:, 3] - chosen[:, 2]
        totals = {"same_origin_pairs": chosen[:, -1], "paired_tokens": sizes, "kept_tokens": np.minimum(sizes, room)}
        return {"rows": len(chosen), "totals": {name: int(values.sum()) for name, values in totals.items()}}

    def _load(self, chunks: list[Chunk]) -> tuple[np.ndarray, pairs.Documents, int]:
        """Returns all the chunks' tokens, their documents as ranges of those, and the first chunk's document count."""
        tokens: list[np.ndarray] = []
        bounds = [np.zeros(1, np.int64)]
        documents = []
        for chunk in chunks:
            archive = np.load(io.BytesIO(files.read_bytes(self.work.file(chunk.name, "tokens"))))
            firsts = archive["firsts"] + sum(map(len, bounds)) - 1
            rows = np.stack([firsts[:-1], firsts[1:], archive["origins"]], axis=1)
            documents.append(np.delete(rows, list(chunk.duplicates), axis=0))
            bounds.append(archive["bounds"][1:] + sum(map(len, tokens)))
            tokens.append(archive["tokens"])
        pool = pairs.Documents(np.concatenate(bounds), *np.concatenate(documents).T)
        return np.concatenate(tokens), pool, len(documents[0])


@dataclass(frozen=True)
class Mask(Job):
    """Shuffles, masks and serialises one part of a shard. Its `slices` are each (pair job, first row, end row)."""

    product = "part"
    index: int
    slices: tuple[tuple[str, int, int], ...]
    block_records: int

    def compute(self) -> dict[str, Any]:
        settings = self.work.settings
        vocab = self.work.vocab
        dtype = pairs.row_dtype(vocab)
        width = settings.pairing.max_seq_length + 3  # See `pairs.build_rows`.
        size = width * dtype.itemsize
        content = b"".join(
            files.read_range(self.work.file(name, "rows"), start * size, end * size) for name, start, end in self.slices
        )
        rows = np.frombuffer(content, dtype).reshape(-1, width)
        order = np.random.default_rng([settings.random_seed, 2, self.index]).permutation(len(rows))
        step = self.block_records * max(1, _MASK_SLAB_TOKENS // (width * self.block_records))
        sizes: list[int] = []
        records: list[int] = []
        counts: Counter[str] = Counter()
        with atomic.new_file(self.work.file(self.name, self.product), durable=False) as file:
            for at in range(0, len(rows), step):
                features = pairs.features_of_rows(rows[order[at : at + step]], settings.pairing, vocab.template)
                if settings.masking:
                    features = mask(features, vocab, settings.masking, [settings.random_seed, 3, self.index], at)
                blocks = encode_blocks(features, self.block_records, settings.gzip_compress)
                file.write(blocks.content)
                sizes += blocks.sizes
                records += blocks.records
                counts["real_tokens"] += int(np.count_nonzero(features["input_mask"]))
                counts["random_pairs"] += int(np.count_nonzero(features.get("next_sentence_labels", 0)))
        return {"sizes": sizes, "records": records, "counts": counts}


@dataclass(frozen=True)
class Assemble(Job):
    """Joins parts into one output file, and writes its manifest in place of a summary."""

    path: str
    parts: tuple[str, ...]
    about: dict[str, Any]

    def run(self) -> None:
        summaries = [self.work.summary(part) for part in self.parts]
        counts: Counter[str] = Counter()
        for summary in summaries:
            counts.update(summary["counts"])
        # A thread reads the next piece while this one writes.
        with contextlib.closing(ready_batches(self._pieces(summaries), 1)) as ready:
            about = {**counts, **self.about}
            write_records(self.path, chain.from_iterable(ready), about, self.work.settings.gzip_compress)
        for part in self.parts:  # This frees the disk as shards finish.
            files.remove(self.work.file(part, "json"))
            files.remove(self.work.file(part, "part"))

    def _pieces(self, summaries: list[dict[str, Any]]) -> Iterator[Blocks]:
        """Yields each part's bytes a piece at a time, to bound memory, and then its list of blocks."""
        for part, summary in zip(self.parts, summaries, strict=True):
            for piece in files.read_pieces(self.work.file(part, "part")):
                yield Blocks(piece, [], [])
            yield Blocks(b"", summary["sizes"], summary["records"])
