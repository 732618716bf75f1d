"""The options of indexing and searching."""

from collections.abc import Mapping
from typing import Any

from bert_tf.tasks.embedding.options import CorpusColumns
from data_prep.datasets.fields import Selection
from data_prep.io.sources import Reading
from data_prep.options import (
    Accepts,
    Data,
    Option,
    Options,
    Path,
    PathLike,
    Verbosity,
    count,
    data,
    like,
    output,
    path,
    share,
    switch,
    text,
)

METHODS = ("bm25", "dense", "hybrid")


class Splitting(Options):
    """Passages"""

    passage_length: int | None = count(
        None, "The most tokens in a passage. Default: 256, or less if the model reads less.", low=16
    )
    split_documents: bool | None = switch(
        None, "If false, a document is one passage, whose vector reads only its start. Default: true."
    )


class Updating(CorpusColumns):
    """Updating"""

    sync: bool = switch(False, "Also remove the documents that the corpus no longer has.")


class Building(Splitting, Updating):
    pass


class Mixing(Options):
    """Ranking"""

    dense_weight: float = share(0.5, "The vectors' share of a hybrid score. BM25 has the rest.")
    where: Accepts[str | Mapping[str, Any]] = Option(  # type: ignore[assignment]
        None, "Only the documents whose columns meet all conditions, such as lang=en|de,year>=2020.", object
    )
    reranker: Accepts[Any] = data("A cross-encoder, which reranks the best results.")
    rerank_depth: int = count(20, "How many results the reranker reads, unless more are wanted.")

    @property
    def conditions(self) -> list[tuple[str, str, tuple[str, ...]]]:
        """Returns `where` as (column, comparison, accepted values) for each condition."""
        if not isinstance(self.where, Mapping):
            stated = Selection(where=self.where).conditions
            return [(name, comparison, tuple(values.split("|"))) for name, comparison, values in stated]
        listed = {name: each if isinstance(each, list | tuple | set) else [each] for name, each in self.where.items()}
        return [(str(name), "=", tuple(map(str, values))) for name, values in listed.items()]

    def check(self) -> None:
        super().check()
        _ = self.conditions  # Parsing refuses a malformed `where`.


class Searching(Mixing):
    """Ranking"""

    method: str = text("hybrid", "Ranks by words, by vectors, or by both.", METHODS)
    top_k: int = count(10, "How many documents are wanted.")


class Asking(Searching):
    """Ranking"""

    top_k: int = count(5, "How many passages the reader reads.")


class NamedIndex(Options):
    """Index"""

    index: Path = path("The folder that `bert-tf index` wrote.")
    model: Path = path("Where the index's model is now, if it has moved, or an export of it.")


class Evaluating(Mixing, Reading):
    """Results"""

    output_dir: Path = output("A folder that gets a TREC run for each method.")


class BuildArguments(Building, Verbosity, kw_only=False):
    model: Any
    corpus: Data
    index: PathLike | None = None


class AddArguments(Updating, Verbosity, kw_only=False):
    self: Any
    documents: Data


class _Query(Options, kw_only=False):
    self: Any
    query: str


class SearchArguments(Searching, Verbosity, _Query, kw_only=False):
    """Ranking"""

    top_k: int = like(Searching.top_k)
    method: str = like(Searching.method)


class AskArguments(Asking, Verbosity, kw_only=False):
    self: Any
    question: str
    reader: Any


class IndexEvaluateArguments(Evaluating, Verbosity, kw_only=False):
    self: Any
    queries: Any
    qrels: Any = None
