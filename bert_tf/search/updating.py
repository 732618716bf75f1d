"""Brings a corpus into a store, and embeds only the texts that the store lacks."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np

from bert_tf.search.documents import Document, DocumentSource, Id
from bert_tf.search.encoder import Encoder
from bert_tf.search.folder import Settings
from bert_tf.search.store import Store
from data_prep.io.console import InputError, counted, muted_context, note, progress, some

_DOCUMENTS_AT_ONCE, _CHARACTERS_AT_ONCE = 512, 400_000


class Survey(NamedTuple):
    """The result of a first pass over a corpus: each document's id, and a hash of all its contents."""

    ids: list[Id]
    digest: str


def survey(corpus: DocumentSource, store: Store) -> Survey:
    """Reads the whole corpus, so that any fault in it is found before the long work.

    A row without an id takes the id of an equal document in the store. Otherwise its id is its row index, counted from
    just past the store's highest numeric id.
    """
    ids: dict[str, Id] = {}
    kinds: Counter[str] = Counter()
    digest = hashlib.sha256()
    empty = []
    known = None  # The store's ids by content are read only if a row has no id.
    first_free = 0
    for row, document in enumerate(progress("Reading", unit=" documents", iterable=corpus, leave=False)):
        id = document.id
        content = store.content_key(document)
        if id is None:
            if known is None:
                known = store.ids_by_content()
                first_free = 1 + max((int(each) for each in store.ids() if str(each).isdecimal()), default=-1)
            id = known[content].pop(0) if known.get(content) else first_free + row
        if str(id) in ids:
            raise InputError(
                f"{document.place}: the id {id!r} is repeated. Give each document its own, or name another `id_column`."
            )
        ids[str(id)] = id
        if not store.has_text_of(document._replace(id=id)):
            kinds["new" if store.number_of(id) is None else "changed"] += 1
        digest.update(ascii((id, content)).encode())
        if document.is_empty:
            empty.append(json.dumps(id, ensure_ascii=False))
    corpus.announce()
    if store.document_count:
        note(f"Adding {counted(kinds['new'], 'document')}, and replacing the text of {kinds['changed']:,}.")
    if empty:
        note(f"No search will find {counted(len(empty), 'empty document')}: {some(empty)}.")
    return Survey(list(ids.values()), digest.hexdigest())


def _chunks(corpus: DocumentSource, ids: list[Id]) -> Iterator[list[Document]]:
    """Reads the corpus again in chunks, with the ids that `survey` gave.

    The chunks depend only on the corpus, so a resumed run has the same batches and rounding as an uninterrupted one.
    """
    documents = iter(corpus)
    context = muted_context()
    chunk, characters = [], 0
    for row in count():
        document = context.run(next, documents, None)
        count_differs = (document is None) != (row == len(ids))
        if count_differs or (document and document.id not in (None, ids[row])):
            raise InputError("The corpus changed while it was being indexed. Run this again.")
        if document is None:
            break
        chunk.append(document._replace(id=ids[row]))
        characters += len(document.text)
        if len(chunk) == _DOCUMENTS_AT_ONCE or characters >= _CHARACTERS_AT_ONCE:
            yield chunk
            chunk, characters = [], 0
    yield chunk


def _passages(document: Document, encoder: Encoder, settings: Settings) -> list[str]:
    if document.is_empty:
        return []
    if not settings.split_documents:
        return [document.text]
    return encoder.split(document.title, document.text, settings.passage_length)


def put_corpus(corpus: DocumentSource, ids: list[Id], store: Store, encoder: Encoder, settings: Settings) -> None:
    """Stores the corpus, and embeds the texts that are new. Each chunk of documents is one transaction."""
    with progress("Indexing", len(ids), " documents") as bar:
        for chunk in _chunks(corpus, ids):
            texts = {each.id: _passages(each, encoder, settings) for each in chunk if not store.has_text_of(each)}
            passages = [(each.title, text) for each in chunk for text in texts.get(each.id, ())]
            vectors = iter(encoder.passage_vectors(passages, settings.passage_length))
            with store.connection:
                for document in chunk:
                    new_texts = texts.get(document.id, [])
                    store.put_passages(store.put(document), document.title, new_texts, islice(vectors, len(new_texts)))
            bar.update(len(chunk))


def put_words_only(corpus: DocumentSource, ids: list[Id], store: Store) -> None:
    """Stores the corpus without vectors. That needs no model, and is enough for looking documents up."""
    with store.connection:
        for document in chain.from_iterable(_chunks(corpus, ids)):
            store.put_passages(store.put(document), document.title, [document.text], [np.zeros(0)])
