"""Removes Project Gutenberg's header and licence, and nothing else, from around a book."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

_START = r"\*{3} ?START OF (THE|THIS) PROJECT GUTENBERG|\*END\*? ?THE SMALL PRINT"
MARKER = re.compile(rf"^\W*?((?P<start>{_START})|(\*{{3}} ?)?END OF (THE |THIS )?PROJECT GUTENBERG)", re.I | re.M)
_LICENCE_END = re.compile(r"subscribe to our e-?mail newsletter|about new e-?books", re.IGNORECASE)
_HEADER_LINES, _LICENCE_LINES = 400, 500


def without_licences(lines: Iterable[str]) -> Iterator[str | None]:
    """The other lines, with None where a book begins or ends. Text before a header or after a licence stays."""
    held: deque[str] = deque()  # Lines that may yet turn out to be a header.
    licence_lines = 0
    for line in lines:
        if marker := MARKER.match(line[:200]):
            header = next((at for at, text in enumerate(held) if "gutenberg" in text.lower()), len(held))
            yield from list(held)[:header] if marker["start"] else held
            yield None
            held.clear()
            licence_lines = 0 if marker["start"] else _LICENCE_LINES
        elif licence_lines:
            licence_lines = 0 if _LICENCE_END.search(line) else licence_lines - 1
        else:
            held.append(line)
            if len(held) > _HEADER_LINES:
                yield held.popleft()
    yield from held
