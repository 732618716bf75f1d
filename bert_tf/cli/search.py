"""`bert-tf search`"""

import os
import textwrap
from collections.abc import Iterator

from bert_tf.cli.flags import command
from bert_tf.search.documents import title_column
from bert_tf.search.finding import checked_query, with_fields
from bert_tf.search.index import Index
from bert_tf.search.judgements import read_queries
from bert_tf.search.options import NamedIndex, Searching
from data_prep.io.console import InputError, note, printable, progress
from data_prep.io.sources import Reading, Record
from data_prep.io.table_writing import unrounded, write_table
from data_prep.options import Path, output, path, text

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".jsonl": None}
_SHOWN_CHARACTERS = 300
_WIDTH = 110


class Queries(NamedIndex, Reading):
    """Queries"""

    query: str | None = text(None, "What to look for.")
    queries: Path = path("A table of queries to search for instead.")
    output_file: Path = output("A .csv, .tsv or .jsonl file with a row for each result. Default: the terminal.")

    @property
    def extension(self) -> str:
        return os.path.splitext(self.output_file or "")[1].lower()

    def check(self) -> None:
        super().check()
        if self.index and len(self.given("query", "queries")) != 1:
            raise InputError("Give either a `query`, which may not be empty, or a table of `queries`.")
        if self.output_file and self.extension not in _DELIMITERS:
            raise InputError("`output_file` must be a .csv, .tsv or .jsonl file.")


def _lines(hits: list[Record]) -> Iterator[str]:
    if not hits:
        yield "Nothing was found."
    for rank, hit in enumerate(hits, 1):
        title = " ".join(str(hit.get(title_column(hit) or "") or "").split())
        yield f"{rank}. {hit['id']} ({hit['score']:.3f}) {title}".rstrip()
        passage = " ".join(hit["text"].split())
        shown = passage if len(passage) <= _SHOWN_CHARACTERS else f"{passage[:_SHOWN_CHARACTERS]}…"
        yield from textwrap.wrap(shown, _WIDTH, initial_indent="   ", subsequent_indent="   ")


@command("index")
def main(given: Queries, options: Searching) -> None:
    """Finds the documents of an index that match a query best, by their words and their meaning."""
    queries = read_queries(given.queries, given) if given.queries else {"0": checked_query(given.query)}
    index = Index.load(given.index, given.model)
    rows = []
    for id, query in progress("Searching", unit=" queries", iterable=queries.items(), disable=not given.output_file):
        hits = index.search(query, **options.given(*options.declared()))
        if given.output_file:
            rows += [with_fields({"query_id": id, "query": query, "rank": at}, hit) for at, hit in enumerate(hits, 1)]
        else:
            heading = [query] if given.queries else []
            print(printable("\n".join([*heading, *_lines(hits)])))
    if given.output_file:
        header = list(dict.fromkeys(["query_id", "query", "rank", *(name for row in rows for name in row)]))
        cells = (unrounded(map(row.get, header)) for row in rows)
        write_table(given.output_file, header, cells, _DELIMITERS[given.extension])
        note(f"Wrote {given.output_file}.")
