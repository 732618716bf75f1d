"""Streams the articles of a MediaWiki XML dump."""

from collections.abc import Iterator
from xml.parsers import expat

from data_prep.corpus.documents import Format, RawDocument
from data_prep.io.console import InputError
from data_prep.io.limits import MAX_CELL_CHARS
from data_prep.io.text_files import open_decompressed

_FIELDS = ("title", "ns", "text", "namespace")
_HIDDEN_NAMESPACE_KEYS = ("-2", "6", "14")  # These are Media, File and Category, whatever the wiki calls them.
_MAX_XML_DEPTH = 30


class _Pages:
    """The expat handlers that collect articles. Using expat directly bounds memory, and lets us refuse entities."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.articles: list[RawDocument] = []
        self._namespaces: dict[str, str] = {}
        self._hidden: tuple[str, ...] = ()
        self._page: dict[str, str] = {}
        self._text: list[str] | None = None
        self._key = ""
        self._chars = 0
        self._depth = 0

    def start(self, name: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > _MAX_XML_DEPTH:
            raise InputError(f"{self.path} nests XML past the limit of {_MAX_XML_DEPTH}. It is no MediaWiki dump.")
        if name in _FIELDS:
            self._text = []
            self._chars = 0
            self._key = attributes.get("key", "")
        elif name == "redirect":
            self._page["redirect"] = ""

    def characters(self, text: str) -> None:
        if self._text is not None:
            self._text.append(text)
            self._chars += len(text)
            if self._chars > MAX_CELL_CHARS:
                raise InputError(
                    f'{self.path}: the page "{self._page.get("title", "")}" is longer than the limit of '
                    f"{MAX_CELL_CHARS:,} characters. Remove it from the dump."
                )

    def end(self, name: str) -> None:
        self._depth -= 1
        if name in _FIELDS and self._text is not None:
            self._page[name] = "".join(self._text)  # A later revision replaces an earlier one.
            self._text = None
            if name == "namespace":
                self._namespaces[self._key] = self._page[name].lower()
                self._hidden = tuple(self._namespaces[k] for k in _HIDDEN_NAMESPACE_KEYS if k in self._namespaces)
        elif name == "page":
            page, self._page = self._page, {}
            if "redirect" not in page and self._is_article(page) and page.get("text"):
                self.articles.append(RawDocument(Format.DUMP, page["text"], page.get("title", ""), self._hidden))

    def _is_article(self, page: dict[str, str]) -> bool:
        if "ns" in page:
            return page["ns"].strip() == "0"
        prefix, colon, _ = page.get("title", "").partition(":")  # Old dumps show the namespace only here.
        return not (colon and prefix.lower() in self._namespaces.values())

    def refuse_entity(self, *_: object) -> None:
        raise InputError(f"{self.path} declares XML entities, which no MediaWiki dump does. The limit is none.")


def read_dump(path: str) -> Iterator[RawDocument]:
    pages = _Pages(path)
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler = pages.start
    parser.EndElementHandler = pages.end
    parser.CharacterDataHandler = pages.characters
    parser.EntityDeclHandler = pages.refuse_entity
    with open_decompressed(path) as stream:
        try:
            while content := stream.read(1 << 18):
                parser.Parse(content)
                yield from pages.articles
                pages.articles.clear()
            parser.Parse(b"", True)
        except (expat.ExpatError, LookupError) as error:
            raise InputError(f"{path} is truncated or corrupt XML ({error}). Fetch it again.") from None
    yield from pages.articles
