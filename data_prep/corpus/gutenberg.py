"""Removes Project Gutenberg's header and licence, and nothing else, from around a book."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import takewhile

_START = r"\*{3} ?START OF (THE|THIS) PROJECT GUTENBERG|\*END\*? ?THE SMALL PRINT"
MARKER = re.compile(rf"^\W*?((?P<start>{_START})|(\*{{3}} ?)?END OF (THE |THIS )?PROJECT GUTENBERG)", re.I | re.M)
_LICENCE_END = re.compile(r"subscribe to our e-?mail newsletter|about new e-?books", re.IGNORECASE)
_MAX_HEADER_LINES = 400
_MAX_LICENCE_LINES = 500


def without_licences(lines: Iterable[str]) -> Iterator[str | None]:
    """Yields the lines outside headers and licences, and None where a book begins or ends.

    Text before a header or after a licence is kept.
    """
    held: deque[str] = deque()  # Lines that may yet turn out to be a header.
    lines_to_skip = 0
    for line in lines:
        if marker := MARKER.match(line[:200]):
            if marker["start"]:  # The header begins at the first line that mentions Gutenberg.
                yield from takewhile(lambda text: "gutenberg" not in text.lower(), held)
                lines_to_skip = 0
            else:
                yield from held
                lines_to_skip = _MAX_LICENCE_LINES
            yield None
            held.clear()
        elif lines_to_skip:
            lines_to_skip = 0 if _LICENCE_END.search(line) else lines_to_skip - 1
        else:
            held.append(line)
            if len(held) > _MAX_HEADER_LINES:
                yield held.popleft()
    yield from held
