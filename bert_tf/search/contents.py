"""The state behind an `Index`: its encoder, settings and store, and how they are opened, changed and saved."""

import dataclasses
import hashlib
import os
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

from bert_tf.inference.extras import require_packages
from bert_tf.search import folder as folders
from bert_tf.search.documents import DocumentSource, id_of
from bert_tf.search.encoder import Encoder
from bert_tf.search.folder import Settings
from bert_tf.search.neighbours import MOST_EXACT, Neighbours
from bert_tf.search.options import Building, Splitting
from bert_tf.search.ranking import Ranker
from bert_tf.search.store import Store
from bert_tf.search.updating import Survey, put_corpus, survey
from data_prep.io import atomic
from data_prep.io.console import InputError, counted, note, some, warn
from data_prep.io.delimited import column_key
from data_prep.options import Data

_PASSAGE_LENGTH = 256


def require_search_packages() -> None:
    require_packages("Search", "search", "apsw", "faiss", "pytrec_eval")


def _encoder_of(folder: str, settings: Settings, model: Any) -> Encoder:
    """Opens `model`, or with None the model that the index names, and checks that it made the index's vectors."""
    origin = settings.model or os.path.join(folder, folders.MODEL)
    try:
        encoder = Encoder(origin if model is None else model)
    except InputError as error:
        if model is not None:
            raise
        raise InputError(f"Cannot open the index's model. {error} If it has moved, say where with `model`.") from None
    if encoder.fingerprint != settings.fingerprint:
        cause = f"{origin} has changed since" if model is None else f"this one is neither {origin} nor an export of it"
        raise InputError(
            f"The vectors in {folder} are from another model: {cause}. Name theirs as `model`, or build a new index."
        )
    if encoder.origin == os.path.abspath(os.path.join(folder, folders.MODEL)):
        encoder.origin = None
    return encoder


class Contents:
    """An index's encoder, settings, store and ranker.

    `revisions` are those of the folders that it was loaded from or saved to. Saving may replace only these.
    """

    def __init__(self, encoder: Encoder, settings: Settings, store: Store, clusters: Neighbours | None = None) -> None:
        self.encoder = encoder
        self.settings = dataclasses.replace(settings, model=encoder.origin)
        self.revisions = {settings.revision}
        self._use(store, clusters)

    def _use(self, store: Store, clusters: Neighbours | None = None) -> None:
        size, similarity = self.settings.size, self.settings.similarity
        self.store = store
        self.ranker = Ranker(
            store, lambda: clusters or Neighbours.build(store.vectors, store.passage_count, size, similarity)
        )

    @classmethod
    def empty(cls, model: Any, options: Splitting) -> Self:
        if model is None:
            raise InputError("A new index needs a `model`, such as sentence-transformers/all-MiniLM-L6-v2.")
        encoder = Encoder(model)
        length = options.passage_length or min(_PASSAGE_LENGTH, encoder.length)
        if length > encoder.length:
            raise InputError(f"`passage_length` is {length}, but the model reads only {encoder.length} tokens.")
        size = encoder.query_vectors(["a"]).shape[1]
        splits = options.split_documents is not False
        return cls(encoder, Settings(None, encoder.fingerprint, encoder.similarity, size, length, splits), Store(""))

    @classmethod
    def open(cls, folder: str, model: Any = None) -> Self:
        settings, store, clusters = folders.read_index(folder)
        return cls(_encoder_of(folder, settings, model), settings, store, clusters)

    def _begin_change(self) -> None:
        """Copies the store if it is read-only, and drops what the ranker has cached."""
        self._use(self.store.copy("") if self.store.is_read_only else self.store)

    def put(self, corpus: DocumentSource, surveyed: Survey, sync: bool) -> None:
        if self.encoder.length < self.settings.passage_length:
            raise InputError(
                f"The index has passages of {self.settings.passage_length} tokens, but this model reads only "
                f"{self.encoder.length}. It can search the index, but not add to it."
            )
        self._begin_change()
        self.settings = dataclasses.replace(self.settings, layout=corpus.layout)
        put_corpus(corpus, surveyed.ids, self.store, self.encoder, self.settings)
        if sync:
            kept = set(map(str, surveyed.ids))
            if gone := [id for id in self.store.ids() if str(id) not in kept and str(id).startswith(corpus.id_prefix)]:
                self.remove(gone)

    def remove(self, ids: Iterable[Any]) -> None:
        numbers = {id: self.store.number_of(id) for id in (id_of(each, "An id to remove") for each in ids)}
        if unknown := [repr(id) for id, number in numbers.items() if number is None]:
            raise InputError(f"The index has no document {some(unknown)}. Nothing was removed.")
        self._begin_change()
        with self.store.connection:
            for number in filter(None, numbers.values()):
                self.store.remove(number)
        note(f"Removed {counted(len(numbers), 'document')}.")

    def _write(self, folder: str) -> None:
        passages = self.store.passage_count
        clusters = self.ranker.neighbours if passages > MOST_EXACT else None
        self.revisions.add(folders.write_index(folder, self.settings, self.store, clusters, self.encoder.model))
        note(f"Wrote {folder}: {counted(self.store.document_count, 'document')} in {counted(passages, 'passage')}.")

    def save(self, folder: str) -> None:
        with folders.writing(folder, self.revisions):
            self._write(folder)
            # An unfinished copy belongs to the old revision, and may hold documents that have been removed.
            folders.remove_unfinished(folder)

    def put_and_save(self, folder: str, corpus: DocumentSource, surveyed: Survey, sync: bool) -> None:
        """Indexes the corpus into a working copy in the folder, so that the same call resumes after a kill."""
        job = hashlib.sha256(ascii((surveyed.digest, sync, dataclasses.replace(self.settings, model=None))).encode())
        with folders.writing(folder, self.revisions):
            self._use(folders.unfinished_copy(folder, self.store, job.hexdigest()[:16]))
            self.put(corpus, surveyed, sync)
            self._write(folder)
            _, store, clusters = folders.read_index(folder)
            self._use(store, clusters)
            folders.remove_unfinished(folder)


def build(model: Any, data: Data, options: Building, folder: str | None = None) -> Contents:
    """Indexes a corpus. With a `folder`, the index is built there, or the one that is there is updated."""
    old = Contents.open(folder, model) if folder and folders.has_index(folder) else None
    if old:
        for name, value in options.given(*Splitting.declared()).items():
            if value != getattr(old.settings, name):
                raise InputError(f"The index in {folder} has another `{name}`. Leave that out, or build a new index.")
        if (
            options.id_column
            and not options.sync
            and column_key(options.id_column) != column_key(old.settings.layout.get("id") or "")
        ):
            raise InputError(
                f"The documents in {folder} have other ids, and would be there twice. To replace them all, add `sync`."
            )
    elif folder:
        folders.check_can_write(folder, ())
        atomic.check_writable(folder)
    corpus = DocumentSource(data, options, old.settings.layout if old else {}, partial(folders.is_own_file, folder))
    surveyed = survey(corpus, old.store if old else Store(""))
    contents = old or Contents.empty(model, options)
    if not (old or contents.encoder.model.engine.may_suit_search):
        warn(
            "The model is not a sentence encoder, so its vectors may search worse than `method=bm25` alone. "
            "Name one such as sentence-transformers/all-MiniLM-L6-v2, or first tune this one with `bert-tf embed`."
        )
    if folder:
        contents.put_and_save(folder, corpus, surveyed, options.sync)
    else:
        contents.put(corpus, surveyed, options.sync)
    return contents
