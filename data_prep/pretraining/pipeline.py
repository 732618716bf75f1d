"""Plans the jobs that turn text files into record shards, and hands each stage to a runner.

The plan depends on the text and the settings alone. So the bytes written are the same on any runner, with any
number of workers, and however often the run is killed and started again.
"""

import contextlib
import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sized
from operator import methodcaller
from typing import Any

import numpy as np

from data_prep.code_version import code_version
from data_prep.corpus.sources import Corpus
from data_prep.io import atomic, files
from data_prep.io.console import InputError, note, progress, some
from data_prep.io.workers import Workers
from data_prep.pretraining import jobs
from data_prep.pretraining.jobs import Job, RecordSettings, WorkFolder
from data_prep.records.manifest import SUFFIX, Manifest, finished_manifest, records_per_block
from data_prep.records.reader import shard_of, starts_with_records
from data_prep.text.tokenizer_json import JsonVocab
from data_prep.text.vocab import Vocab

Runner = Callable[[str, Iterable[Job]], None]

_POOL_CHUNKS = 7  # Each chunk also draws random sentences from this many other chunks.
_PART_TOKENS = 1 << 21  # One job shuffles about this many tokens in memory.
_SHUFFLE_CHUNKS = 64  # A part mixes about this many chunks. Mixing all would need a quadratic number of reads.


@contextlib.contextmanager
def local_runner(num_workers: int | None) -> Iterator[Runner]:
    def run(label: str, stage: Iterable[Job]) -> None:
        with progress(label, len(stage) if isinstance(stage, Sized) else None, "job") as bar:
            for _ in workers.map(methodcaller("run"), stage):
                bar.update()

    with Workers(num_workers) as workers:
        yield run


def shard_paths(output_file: str, num_shards: int | None) -> list[str]:
    paths = [os.path.expanduser(path.strip()) for path in output_file.split(",") if path.strip()]
    if not paths:
        raise InputError("`output_file` names no file.")
    if num_shards in (None, len(paths)):
        return paths
    if len(paths) > 1:
        raise InputError(f"`output_file` lists {len(paths)} files, but `num_shards={num_shards}`. Use one of the two.")
    return [f"{paths[0]}-{shard:05d}-of-{num_shards:05d}" for shard in range(num_shards or 1)]


def _check_only_records_are_replaced(outputs: list[str]) -> None:
    for path in filter(files.is_file, outputs):
        if files.size(path) and not starts_with_records(path):
            raise InputError(
                f"{path} would be replaced, but holds no records. Move it, or choose another `output_file`."
            )
    for path in filter(files.is_file, (path + SUFFIX for path in outputs)):
        if not files.read_range(path, 0, 32).startswith(b'{"format_version"'):
            raise InputError(f"{path} would be replaced, but is no manifest. Move it, or change `output_file`.")
    folder, first = os.path.split(outputs[0])
    stem, _ = shard_of(first)
    output_names = set(map(os.path.basename, outputs))
    if stale := [name for name in files.names_in(folder) if shard_of(name)[0] == stem and name not in output_names]:
        raise InputError(
            f"Records of an earlier run lie in {folder or '.'}, and a glob would match them too: {some(stale)}. "
            "Delete them, or choose another `output_file`."
        )


def create_records(
    corpus: Corpus, outputs: list[str], vocab: Vocab, settings: RecordSettings, run: Runner
) -> list[Manifest]:
    vocab.check(masks=True)
    files.check_outputs(outputs, [*corpus.paths, vocab.origin])
    _check_only_records_are_replaced(outputs)
    work = WorkFolder(files.hidden_beside(outputs[0], ".work"), settings, vocab.file_name)
    if files.names_in(work.path) and not {".lock", vocab.file_name} & set(files.names_in(work.path)):
        raise InputError(f"{work.path} is needed for scratch files, but holds others. Choose another `output_file`.")
    with atomic.lock(work.path, f"Another run is writing {outputs[0]}. Wait for it, or choose another `output_file`."):
        try:
            manifests = _run_stages(corpus, outputs, vocab, work, run)
        except InputError:
            if not any(name.endswith(".tokens") for name in files.names_in(work.path)):
                files.remove(work.path)  # Nothing in it is worth keeping for the next try.
            raise
        files.remove(work.path)
    for folder in {os.path.dirname(path) for path in outputs}:
        atomic.remove_partials(folder)
    return manifests


def _run_stages(corpus: Corpus, outputs: list[str], vocab: Vocab, work: WorkFolder, run: Runner) -> list[Manifest]:
    atomic.write_text(work.vocab_path, vocab.to_text())
    names: list[str] = []
    run("Reading and tokenizing", _tokenize_jobs(corpus, work, names))
    fingerprint = _digest(repr((names, work.settings, len(outputs))).encode())
    stamps = [f"{fingerprint}-{shard}" for shard in range(len(outputs))]
    waiting = [shard for shard, path in enumerate(outputs) if not finished_manifest(path, stamps[shard])]
    if len(waiting) < len(outputs):
        note(f"Keeping {len(outputs) - len(waiting)} of {len(outputs)} shards, finished from the same input.")
    if waiting:
        chunks, totals = _without_duplicates(work, names)
        if not chunks:
            files.remove(work.path)
            raise corpus.empty_error()
        pair_jobs = _pair_jobs(work, chunks, fingerprint)
        run("Pairing", pair_jobs)
        for job in pair_jobs:
            totals.update(work.summary(job.name)["totals"])
        parts = _mask_jobs(work, pair_jobs, len(outputs), fingerprint)
        assemble_jobs = [
            jobs.Assemble(
                work,
                stamps[shard],
                outputs[shard],
                tuple(part.name for part in parts[shard]),
                _about(work.settings, stamps[shard], totals, vocab if shard == 0 else None),
            )
            for shard in waiting
        ]
        run("Masking and serialising", [part for shard in waiting for part in parts[shard]])
        run("Writing shards", assemble_jobs)
    return [Manifest.read(path + SUFFIX) for path in outputs]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _tokenize_jobs(corpus: Corpus, work: WorkFolder, names: list[str]) -> Iterator[Job]:
    """Stores the text chunk by chunk as it streams by, and lists the chunks in `names`."""
    tokenizer = f"{code_version()} {work.settings.vocab_sha256} {work.settings.do_lower_case}"
    for chunk in corpus.chunks():
        content = json.dumps(chunk).encode()
        job = jobs.Tokenize(work, _digest(tokenizer.encode() + content))
        names.append(job.name)
        if not job.finished:
            job.store("text", content)
            yield job


def _without_duplicates(work: WorkFolder, names: list[str]) -> tuple[list[jobs.Chunk], Counter[str]]:
    chunks = []
    seen: set[int | None] = set()
    totals: Counter[str] = Counter()
    for name in names:
        documents = work.summary(name)["documents"]
        duplicates: set[int] = set()
        for index, document in enumerate(documents):
            content_hash = document.pop("hash")
            if content_hash is not None and content_hash in seen:
                duplicates.add(index)
            else:
                seen.add(content_hash)
                totals.update(document, documents=1)
        totals["duplicate_documents"] += len(duplicates)
        if len(duplicates) < len(documents):
            chunks.append(jobs.Chunk(name, frozenset(duplicates)))
    return chunks, totals


def _pair_jobs(work: WorkFolder, chunks: list[jobs.Chunk], fingerprint: str) -> list[jobs.Pair]:
    rng = np.random.default_rng([work.settings.random_seed, 4])
    planned = []
    for index, chunk in enumerate(chunks):
        steps = 1 + rng.choice(len(chunks) - 1, min(_POOL_CHUNKS, len(chunks) - 1), replace=False)
        others = tuple(chunks[(index + step) % len(chunks)] for step in steps)
        planned.append(jobs.Pair(work, f"{fingerprint}-pairs-{index}", index, chunk, others))
    return planned


def _mask_jobs(work: WorkFolder, pair_jobs: list[jobs.Pair], shards: int, fingerprint: str) -> list[list[jobs.Mask]]:
    """Plans each shard's parts. The chunks form random groups, and a group's rows are spread evenly over its parts."""
    settings = work.settings
    rows = {job.name: work.summary(job.name)["rows"] for job in pair_jobs}
    total = sum(rows.values())
    if total < shards:
        raise InputError(f"The text gives {total} records, too few for {shards} files. Ask for fewer shards.")
    parts_per_shard = -(-total * settings.pairing.max_seq_length // (_PART_TOKENS * shards))  # Rounded up.
    num_parts = shards * parts_per_shard
    num_groups = min(num_parts, -(-len(rows) // _SHUFFLE_CHUNKS))
    order = np.random.default_rng([settings.random_seed, 5]).permutation(list(rows)).tolist()
    block_records = max(records_per_block(total), 16 if settings.gzip_compress else 1)
    parts = []
    for index in range(num_parts):
        index_in_group, group = divmod(index, num_groups)
        group_parts = len(range(group, num_parts, num_groups))
        slices = []
        before = 0  # The rows in the group's earlier chunks.
        for name in order[group::num_groups]:
            after = before + rows[name]
            start, end = (
                _round_robin_count(after, first, group_parts) - _round_robin_count(before, first, group_parts)
                for first in (index_in_group, index_in_group + 1)
            )
            if start < end:
                slices.append((name, start, end))
            before = after
        parts.append(jobs.Mask(work, f"{fingerprint}-part-{index}", index, tuple(slices), block_records))
    return [parts[at : at + parts_per_shard] for at in range(0, num_parts, parts_per_shard)]


def _round_robin_count(rows: int, first_parts: int, parts: int) -> int:
    """How many of `rows` go to the first `first_parts` parts, if they are assigned to `parts` parts in turn."""
    return rows // parts * first_parts + min(rows % parts, first_parts)


def _stored_vocab(vocab: Vocab | None) -> dict[str, Any]:
    if isinstance(vocab, JsonVocab):
        return {"tokenizer": vocab.to_text()}
    return {"vocab": vocab.tokens} if vocab else {}


def _about(settings: RecordSettings, fingerprint: str, totals: Counter[str], vocab: Vocab | None) -> dict[str, Any]:
    """A shard's `Manifest.about`. The first shard's holds the vocabulary, so that training needs no `vocab_file`."""
    return {
        "fingerprint": fingerprint,
        "vocab_sha256": settings.vocab_sha256,
        "do_lower_case": settings.do_lower_case,
        "random_seed": settings.random_seed,
        **settings.pairing.to_dict(),
        "masking": settings.masking.to_dict() if settings.masking else None,
        "corpus": dict(totals),
        **_stored_vocab(vocab),
    }
