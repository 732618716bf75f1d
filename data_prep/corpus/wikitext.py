"""Turns wikitext into plain paragraphs. mwparserfromhell parses it, and this module decides what counts as prose."""

import html
import re
from collections.abc import Callable, Collection

import mwparserfromhell
from mwparserfromhell import nodes
from mwparserfromhell.wikicode import Wikicode

MAX_NESTING = 30
GAP = (
    "\ufffc"  # This replaces a formula or an unknown template. A sentence with one is incomplete, and is dropped later.
)

_HIDDEN_TAGS = (
    "ref|references|gallery|timeline|imagemap|table|score|graph|mapframe|syntaxhighlight|source|pre|"
    "includeonly|ul|ol|dl|h[1-6]|templatedata|inputbox|categorytree|hiero"
)
_FORMULA_TAGS = "math|chem|ce"
_ELEMENT_START = re.compile(rf"<!--|<({_HIDDEN_TAGS}|{_FORMULA_TAGS})(?:\s[^<>]*)?(?<!/)(?<!/ )>", re.IGNORECASE)
_TAG = re.compile(r"</?([A-Za-z][A-Za-z0-9]*+)(?:\s[^<>]*)?/?>")
_EXPONENT = re.compile(r"(?<=\d)<sup>([-−]?\d+)</sup>")
_UNCLOSED_LINK = re.compile(r"(?<!\[)\[(?![^\[\]\n]{0,2000}+[\]]|\[)")
_SCRIPT_VARIANTS = re.compile(r"-\{(?:[A-Za-z]\|)?(?:\s*[a-z]{2}(?:-[a-z]+)?:)?([^{};]{0,200}+)[^{}]{0,500}+\}-")
_ONLY_A_PREFIXED_LINK = re.compile(r"^\[\[[^\[\]|:\n]{1,30}:[^\[\]\n]*\]\] *$", re.MULTILINE)
_ELISION = re.compile(r"(?<=\w)'(?='''(?!'))|(?<=\b[LlDd])'(?=''\w[^'\n]{0,200}''(?!'))")
_BRACKET = re.compile(r"\{\{|\}\}|\[\[|\]\]")
_STYLE = re.compile(r"'{2,5}|__[^\W\d_][^\W\d]{1,30}?__")
_NOT_PROSE = ("*", "#", ":", ";", "=", "|", "!", "----", "{|")
_MEDIA_FILE = re.compile(r"\.(jpe?g|png|svg|gif|tiff?|og[gva]|webm|webp|pdf|djvu|mid|wav|flac)$", re.IGNORECASE)
_LANGUAGE_CODE = re.compile(r"[a-z]{2,3}(-[a-z]+)*|simple")
_ENGLISH_NAMESPACES = ("file", "image", "media", "category")
_NOTICE = re.compile(
    r"cit|cn$|fact|sfn|efn|refn?$|rp$|harv|clarif|wh(o|en|ich|y)|by whom|dubious|ipa|respell|pron|réf", re.I
)
_NUMBER = re.compile(r"[-+−]?[\d.,/+]+")


class TooDeep(Exception):
    """The page nests, or leaves open, more than `MAX_NESTING` templates and links."""


def _quantity(arguments: list[str]) -> str:
    """Renders a quantity: `820|km|mi` -> `820 km`, `5|to|9|km` -> `5 to 9 km`, `6|ft|2|in|m` -> `6 ft 2 in`."""
    kept = arguments[:2]
    while len(arguments) > len(kept) + 1 and _NUMBER.fullmatch(arguments[len(kept)]):
        kept = arguments[: len(kept) + 2]
    return " ".join(kept)


def _fraction(arguments: list[str]) -> str:
    """Renders a fraction: `2` -> `1/2`, `3|4` -> `3/4`, `1|3|4` -> `1 3/4`."""
    terms = arguments[-2:] if len(arguments) > 1 else ["1", *arguments]
    return " ".join([*arguments[:-2], "/".join(terms)])


def _first(arguments: list[str]) -> str:
    return "".join(arguments[:1])


def _last(arguments: list[str]) -> str:
    return "".join(arguments[-1:])


# These templates put words into a sentence. All others (boxes, citations, notices) are removed.
_INLINE_TEMPLATES: dict[str, Callable[[list[str]], str]] = {
    name: render
    for names, render in [
        ("convert,cvt,unité,nombre,nts", _quantity),
        ("nowrap,nobr,small,smaller,big,em,strong,sc,smallcaps,abbr,nihongo,ill,sic,val,mvar,var,sup,sub", _first),
        ("lang,langx,langue,transl,transliteration,script,flag", _last),
        ("date,ship", " ".join),
        ("frac,sfrac,fraction", _fraction),
        ("circa,c.", lambda arguments: f"c. {_first(arguments)}"),
        ("us$,usd", lambda arguments: f"US${_first(arguments)}"),
        ("chem", "".join),
        ("math,tmath", lambda _: GAP),
        ("ndash,snd,snds,spaced ndash,spnd,mdash", lambda _: " – "),
        ("nbsp,sp,thinsp", lambda _: " "),
        ("'", lambda _: "\u2019"),
        ("'s", lambda _: "\u2019s"),
    ]
    for name in names.split(",")
}
_MONTHS = "January February March April May June July August September October November December".split()


def without_elements(text: str) -> str:
    """Removes comments and the elements that hold no prose, and unwraps the rest, in linear time."""
    kept = []
    at = 0
    never_closed: set[str] = set()
    while start := _ELEMENT_START.search(text, at):
        kept.append(text[at : start.start()])
        name = (start.group(1) or "").lower()
        closer = re.compile(rf"</{name}\s*>" if name else "-->", re.IGNORECASE)
        end = None if name in never_closed else closer.search(text, start.end())
        if end is None:
            never_closed.add(name)
        kept.append(GAP if name in _FORMULA_TAGS.split("|") else "")
        at = (end or start).end()
    text = _EXPONENT.sub(r"^\1", "".join(kept) + text[at:])
    return _TAG.sub(lambda tag: " " if tag.group(1).lower() in ("br", "p", "div", "blockquote") else "", text)


def _without_tables(text: str) -> str:
    kept = []
    depth = 0
    for line in text.split("\n"):
        stripped = line.lstrip(": \t")
        if stripped.startswith("{|"):
            depth += 1
        elif depth and stripped.startswith("|}") and (stripped.startswith("|}}}") or not stripped.startswith("|}}")):
            depth -= 1
            if not depth:
                kept.append(stripped[2:])
        elif depth and stripped.startswith("=="):
            depth = 0  # A template closed the table, or nothing did.
        elif not depth:
            kept.append(line)
    return "\n".join(kept)


def _check_nesting(text: str) -> None:
    depths = {"{": 0, "[": 0}
    for bracket in _BRACKET.findall(text):
        kind = "{" if bracket in ("{{", "}}") else "["
        depths[kind] = depths[kind] + 1 if bracket[0] == kind else max(depths[kind] - 1, 0)
        if depths[kind] > MAX_NESTING:
            raise TooDeep


def _as_of(arguments: dict[str, str]) -> str:
    """Renders the template "as of", as in "As of 5 May 2020"."""
    year, month, day = (arguments.get(name, "") for name in "123")
    month = _MONTHS[int(month) - 1] if month.isdecimal() and 1 <= int(month) <= 12 else month
    lead = "" if arguments.get("bare") else "Since" if arguments.get("since") else "As of"
    words = [lead.lower() if arguments.get("lc") else lead, arguments.get("pre"), day.lstrip("0"), month, year]
    return arguments.get("alt") or " ".join(filter(None, words))


def _template_text(template: nodes.Template, namespaces: Collection[str]) -> str:
    name, colon, _ = str(template.name).strip().lower().replace("_", " ").partition(":")
    if colon:
        return _render(template.name, namespaces).partition(":")[2].strip() if name == "formatnum" else ""
    if name == "as of":
        return _as_of({str(p.name).strip(): _render(p.value, namespaces).strip() for p in template.params})
    render = _first if name.startswith("lang-") else _INLINE_TEMPLATES.get(name)
    if render is None:
        return ""
    return render([_render(p.value, namespaces).strip() for p in template.params if str(p.name).strip().isdigit()])


def _link_text(link: nodes.Wikilink, namespaces: Collection[str]) -> str:
    target = str(link.title).strip()
    prefix, colon, _ = target.partition(":")
    if colon and prefix:
        hidden = prefix.strip().lower().replace("_", " ") in (*namespaces, *_ENGLISH_NAMESPACES)
        other_language = link.text is None and _LANGUAGE_CODE.fullmatch(prefix)
        if hidden or other_language or _MEDIA_FILE.search(target):
            return ""
    return _render(link.text, namespaces) if link.text else _render(link.title, namespaces).lstrip(":")


def _render(code: Wikicode, namespaces: Collection[str]) -> str:
    parts: list[str] = []
    for node, following in zip(code.nodes, [*code.nodes[1:], ""], strict=False):
        if isinstance(node, nodes.Template):
            text = _template_text(node, namespaces)
            # An unknown template that stands between words, as a word would, leaves a hole in its sentence.
            as_word = parts and re.fullmatch(r"\w ", parts[-1][-2:]) and re.match(r" \w|[.,]", str(following)[:2])
            parts.append(text or (GAP if as_word and not _NOTICE.match(str(node.name).strip()) else ""))
        elif isinstance(node, nodes.Wikilink):
            parts.append(_link_text(node, namespaces))
        elif isinstance(node, nodes.ExternalLink) and node.brackets:
            parts.append(_render(node.title, namespaces) if node.title else "")
        elif isinstance(node, nodes.Tag):
            parts.append(node.wiki_markup or "")  # List bullets stay, and so mark their lines.
        elif isinstance(node, nodes.Text | nodes.HTMLEntity | nodes.ExternalLink):
            parts.append(str(node))
    return "".join(parts)


def paragraphs_of_wikitext(wikitext: str, namespaces: Collection[str]) -> list[str]:
    """The page's paragraphs. `namespaces` holds the wiki's own lower-cased names for files and categories."""
    text = _ONLY_A_PREFIXED_LINK.sub("", _without_tables(without_elements(wikitext)))
    text = _ELISION.sub("&#39;", _SCRIPT_VARIANTS.sub(r"\1", text))
    # The parser backtracks over every tag or link that never closes, which takes quadratic time.
    text = _UNCLOSED_LINK.sub("&#91;", text.replace("<", "&lt;"))
    _check_nesting(text)
    plain = _STYLE.sub("", _render(mwparserfromhell.parse(text, skip_style_tags=True), namespaces))
    lines = ["" if line.lstrip().startswith(_NOT_PROSE) else line.strip() for line in plain.split("\n")]
    # As on the wiki, only a blank line or a line of another kind ends a paragraph.
    return [html.unescape(block.replace("\n", " ")) for block in "\n".join(lines).split("\n\n") if block.strip()]
