"""Writes a corpus as one sentence a line, with a blank line between documents."""

import contextlib
from collections import Counter

from data_prep.corpus.documents import RawDocument, clean_chunk, content_hash
from data_prep.corpus.sources import Corpus
from data_prep.io import atomic, files
from data_prep.io.console import InputError, counted, note, progress
from data_prep.io.workers import Workers


def _cleaned(chunk: list[RawDocument]) -> list[tuple[int, bytes]]:
    return [
        (content_hash(sentences), "\n".join(sentences).encode(errors="replace")) for _, sentences in clean_chunk(chunk)
    ]


def write_corpus(corpus: Corpus, output: str, eval_output: str | None, eval_fraction: float, workers: Workers) -> None:
    """Writes the corpus without its duplicate documents, and holds some out in `eval_output`.

    A document is held out by the hash of its text, so it stays in its split when the corpus grows.
    """
    paths = [output, eval_output] if eval_output else [output]
    files.check_outputs(paths, corpus.paths)
    if compressed := [path for path in paths if path.endswith((".gz", ".bz2", ".xz"))]:
        raise InputError(f"{compressed[0]} would hold plain text. Name it .txt, and compress it afterwards.")
    seen: set[int] = set()
    counts = {path: Counter[str]() for path in paths}
    duplicates = 0
    with contextlib.ExitStack() as stack, progress("Cleaning", unit=" documents") as bar:
        outputs = {path: stack.enter_context(atomic.new_file(path)) for path in paths}
        for documents in workers.map(_cleaned, corpus.chunks()):
            for digest, text in documents:
                if digest in seen:
                    duplicates += 1
                    continue
                seen.add(digest)
                path = paths[-1] if digest < eval_fraction * 2**64 else output
                blank_line = b"\n" if counts[path] else b""
                outputs[path].write(blank_line + text + b"\n")
                counts[path].update(documents=1, sentences=text.count(b"\n") + 1, bytes=len(text))
            bar.update(len(documents))
        if not seen:
            raise corpus.empty_error()
        for path in paths:
            if not counts[path]:
                raise InputError(f"None of the {len(seen):,} documents fell to {path}. Change `eval_fraction`.")
    for path, count in counts.items():
        note(
            f"Wrote {path}: {counted(count['documents'], 'document')}, {counted(count['sentences'], 'sentence')}, "
            f"{count['bytes'] / 1e6:,.1f} MB"
        )
    if duplicates:
        note(f"Dropped {counted(duplicates, 'duplicate document')}.")
