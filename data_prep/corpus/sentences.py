"""Splits a paragraph into sentences by rule, in any script, at tens of megabytes a second."""

import re

_CLOSERS = "\"'”’»«“)\\]」』）》】"
_OPENERS = "\"'“‘„«»([「『（《¿¡—–- "
# These marks end a sentence whatever follows, and CJK text puts no space after them.
_CERTAIN = "。！？｡।॥۔؟։።။។།"
_CJK = "[\u3040-\u30ff\u4e00-\u9fff]"
_BOUNDARY = re.compile(
    rf"(?<![.!?…])([.!?…]++)[{_CLOSERS}]*+(?: »)?(?= )"
    rf"|[{_CERTAIN}]++[”’\"」』）》】)]*+(?!と)"  # A Japanese quotation runs on into its verb.
    rf"|(?<={_CJK})[!?．](?={_CJK})"
)
ENDS_SENTENCE = re.compile(rf"[.!?…{_CERTAIN}] ?[{_CLOSERS}]{{0,4}}$")

# Abbreviations that stand before a name or an example, and so end no sentence.
_LEADING = frozenset(
    "mr mrs ms mme mlle messrs dr prof rev fr hon pres gov sen rep gen col lt maj capt cmdr adm sgt cpl brig "
    "e.g i.e cf vs viz approx ca lit esp incl sra srta dra hr bzw vgl sog z.b d.h u.a г "
    "им проф св ул англ лат".split()
)
# Abbreviations that stand before a number.
_BEFORE_NUMBER = frozenset(
    "no nos nr vol vols p pp fig figs op art ch chap sec c b d r fl est "
    "jan feb mar apr jun jul aug sep sept oct nov dec ок".split()
)
# These abbreviations end a sentence only before a word that often begins one.
_AMBIGUOUS = frozenset("st mt ft jr sr inc co corp ltd bros etc al ph.d esq ave dept v".split())
_STARTERS = frozenset(
    "The This That These Those There It He She They We You I In On At As By For From After Before When While "
    "However But If Although Since During His Her Its Their Some Many Most An What How Then "
    "My Our Your Why Where Who Yet So Now".split()
)
_DOTTED = re.compile(r"(?:[^\W\d_]{1,2}\.-?)+[^\W\d_]")
_AFTER_ORDINAL = re.compile(
    "Januar|Februar|März|April|Mai|Juni|Juli|August|September|Oktober|November|Dezember|Jahrhunderts?|Weltkrieg(e?s)?"
)
_WORD = re.compile(r"\w*")


def _full_stop_ends_sentence(before: str, after: str) -> bool:
    lowered = before.lower()
    if lowered in _LEADING or (lowered in _BEFORE_NUMBER and after[:1].isdigit()):
        return False
    if before.isdigit():
        return len(before) > 2 or not _AFTER_ORDINAL.fullmatch(after)
    if (len(before) == 1 and before.isupper()) or lowered in _AMBIGUOUS or _DOTTED.fullmatch(before):
        return after in _STARTERS
    return True


def split_sentences(paragraph: str) -> list[str]:
    text = " ".join(paragraph.split())
    uses_capitals = text != text.lower()
    sentences = []
    start = 0
    for match in _BOUNDARY.finditer(text):
        if marks := match.group(1):
            following = text[match.end() : match.end() + 30].lstrip(_OPENERS)
            if not following or following[0] in ".,;:" or (uses_capitals and following[0].islower()):
                continue
            if match.group() == ".":
                before = text[max(start, match.start() - 20) : match.start()].rpartition(" ")[2].lstrip(_OPENERS)
                word = _WORD.match(following)
                if not _full_stop_ends_sentence(before, word.group() if word else ""):
                    continue
            elif marks != "." and following[0].isdigit():
                continue
        sentences.append(text[start : match.end()].strip())
        start = match.end()
    rest = text[start:].strip()
    return [*sentences, rest] if rest else sentences
