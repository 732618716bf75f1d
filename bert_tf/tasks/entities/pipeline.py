"""Named entities in raw text: the graph's twin of `answerer.py` and `words.py`."""

from functools import cached_property

import tensorflow as tf

from bert_tf.export import limits
from bert_tf.export.pipeline import Pipeline, slide
from bert_tf.export.text.tokens import (
    Tokens,
    after,
    around,
    at,
    before,
    count_by,
    decode,
    indices_of,
    numbered,
    spread,
    substrings,
)
from bert_tf.export.text.wordpiece import PlainTokenizer
from bert_tf.model.kernels import Tensors
from bert_tf.tasks.entities.settings import EntitySettings
from bert_tf.tasks.entities.words import RULE_VOCAB
from data_prep.datasets.conll import ABBREVIATIONS, is_outside, split_tag
from data_prep.text.wordpiece import UNSPACED_RANGES

_LACKS_ITS_SPACE = r"(?s)\p{Ll}{2}\.\p{Lu}\p{Ll}|..[,;:!?()]\pL."  # As `conll.lacks_its_space`.


def _lines_of(texts: tf.Tensor, tokens: Tokens, rows: tf.Tensor) -> tf.Tensor:
    """[tokens]: a number that is the same within a line, and differs from the line before."""
    codes, bounds = decode(texts)
    breaks = tf.cumsum(tf.cast((codes == ord("\n")) | (codes == ord("\r")), tf.int32))
    return tf.gather(breaks, tf.gather(bounds, rows) + tokens.starts)


def _cut(tokens: Tokens, begins_passage: tf.Tensor) -> Tokens:
    """The same tokens as other passages. The first starts at 0 whatever it holds, so that there always is one."""
    firsts = tf.concat([[0], indices_of(begins_passage)[1:]], 0)
    return tokens._replace(firsts=firsts, counts=tf.concat([firsts[1:], [tf.size(tokens.ids)]], 0) - firsts)


def _with_unspaced_apart(
    texts: tf.Tensor, rows: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """The same words, but each character of a script without spaces is a word of its own."""
    codes, bounds = decode(texts)
    words, within = spread(ends - starts)
    rows, places = tf.gather(rows, words), tf.gather(starts, words) + within
    codes = tf.gather(codes, tf.gather(bounds, rows) + places)
    alone = tf.reduce_any([(codes >= first) & (codes <= last) for first, last in UNSPACED_RANGES], axis=0)
    begins = (within == 0) | alone | before(alone, False)
    firsts, lasts = indices_of(begins), indices_of(after(begins, True))
    return tf.gather(rows, firsts), tf.gather(places, firsts), tf.gather(places, lasts) + 1


class EntityFinder(Pipeline):
    """Outputs are [texts, entities], padded with empty strings and -1."""

    @property
    def settings(self) -> EntitySettings:
        return self.spec.settings(EntitySettings)

    def __call__(self, text: tf.Tensor) -> Tensors:
        text = limits.windowable(text, "text")
        (tokens, begins_word), room, count = self._words(text), self.template.room(self.length, 0), tf.size(text)
        rows, places = spread(tokens.counts)
        begins_sentence = places == 0
        if self.settings.document_context is not None:
            lines = _lines_of(text, tokens, rows)
            begins_sentence |= lines != before(lines, -1)
        # As in training, a model reads each sentence alone unless it learned with their document around them.
        passages = tokens if self.settings.document_context else _cut(tokens, begins_sentence)
        windows = slide(passages, tf.fill(tf.shape(passages.counts), room), room // 2)
        logits = self.run(self.lay_out(windows.segment))["logits"]
        # Each token is best in one window, and those are in order. So this is one tag for each token.
        owned = tf.where(windows.best)
        probabilities = tf.nn.softmax(tf.gather_nd(logits[:, 1:], owned))
        tags = tf.argmax(probabilities, axis=-1, output_type=tf.int32)

        words = indices_of(begins_word)
        word_ends = tf.gather(tokens.ends, tf.concat([words, [tf.size(rows)]], 0)[1:] - 1)
        tags = tf.gather(tags, words)

        # As `conll.entities_of`: an entity goes on while its type stays, and no prefix begins or ends one.
        labels = self.spec.head.labels
        prefixes, kinds = zip(*map(split_tag, labels), strict=True)
        inside = tf.gather([not is_outside(label) for label in labels], tags)
        kind = tf.gather([kinds.index(name) for name in kinds], tags)
        open_kind = tf.where(inside & tf.gather([prefix in "BI" for prefix in prefixes], tags), kind, -1)
        continues = tf.gather([prefix in "IEL" for prefix in prefixes], tags) & (kind == before(open_kind, -1))
        continues &= ~tf.gather(begins_sentence, words)
        firsts, lasts = indices_of(inside & ~continues), indices_of(inside & ~after(continues, False))

        first_tokens = tf.gather(words, firsts)
        owners, start, end = (
            tf.gather(rows, first_tokens),
            tf.gather(tokens.starts, first_tokens),
            tf.gather(word_ends, lasts),
        )
        found = {
            "type": tf.gather(kinds, tf.gather(tags, firsts)),
            "text": substrings(text, owners, start, end),
            "start": start,
            "end": end,
            "score": tf.math.unsorted_segment_mean(
                tf.gather(tf.reduce_max(probabilities, axis=1), words),
                tf.where(inside, numbered(inside & ~continues), -1),
                tf.size(firsts),
            ),
        }
        counts = count_by(owners, count)
        columns = tf.range(tf.maximum(tf.reduce_max(counts), 1))[None]
        real, index = columns < counts[:, None], tf.cumsum(counts, exclusive=True)[:, None] + columns
        return {
            name: tf.where(real, at(v, index), "" if v.dtype == tf.string else tf.constant(-1, v.dtype))
            for name, v in found.items()
        }

    @cached_property
    def _cutter(self) -> PlainTokenizer:
        """Finds the words. For that it needs only the few tokens that the rules name."""
        if isinstance(self.tokenize, PlainTokenizer):
            return self.tokenize
        return PlainTokenizer(RULE_VOCAB, do_lower_case=False)

    def _words(self, texts: tf.Tensor) -> tuple[Tokens, tf.Tensor]:
        """The model's tokens, and which of them begin a word."""
        tokens = self._cutter(texts)
        rows, places = spread(tokens.counts)
        begins = self._begins_word(texts, tokens, places)
        if self.settings.cuts_marks:
            begins |= tokens.is_mark | before(tokens.is_mark, False)
        if self._cutter is self.tokenize and not self.settings.cuts_unspaced:
            return tokens, begins
        # As in training, each word is tokenized by itself, after a space.
        firsts = indices_of(begins)
        rows, starts = tf.gather(rows, firsts), tf.gather(tokens.starts, firsts)
        ends = tf.gather(tokens.ends, tf.concat([firsts, [tf.size(begins)]], 0)[1:] - 1)
        if self.settings.cuts_unspaced:
            rows, starts, ends = _with_unspaced_apart(texts, rows, starts, ends)
        pieces = self.tokenize(tf.strings.join([" ", substrings(texts, rows, starts, ends)]))
        words, within = spread(pieces.counts)
        counts = count_by(tf.gather(rows, words), tf.size(texts))
        spans = {"starts": tf.gather(starts, words), "ends": tf.gather(ends, words)}
        return pieces._replace(**spans, firsts=tf.cumsum(counts, exclusive=True), counts=counts), within == 0

    def _is_one_of(self, ids: tf.Tensor, spellings: tuple[str, ...]) -> tf.Tensor:
        cutter = self._cutter
        wanted = [cutter.vocab.ids.get(s.lower() if cutter.do_lower_case else s, -1) for s in spellings]
        return tf.reduce_any(ids[:, None] == wanted, axis=1)

    def _begins_word(self, texts: tf.Tensor, tokens: Tokens, places: tf.Tensor) -> tf.Tensor:
        """Only a word's first piece was trained, so words are cut as CoNLL cuts them.

        Punctuation at the edge of a word, and a possessive, are words of their own. Punctuation inside a word
        (`Jean-Paul`) and the full stop of an abbreviation (`U.S.`) are not.
        """
        ids, is_mark = tokens.ids, tokens.is_mark
        is_dash = self._is_one_of(ids, ("—", "/")) | (self._is_one_of(ids, ("-",)) & (ids == after(ids, -1)))
        is_dash |= is_mark & tf.strings.regex_full_match(around(texts, tokens, tokens.starts, 2, 3), _LACKS_ITS_SPACE)
        parted = (places == 0) | (tokens.starts > before(tokens.ends, 0)) | tokens.alone | before(tokens.alone, False)
        parted |= is_dash | before(is_dash, False)
        runs = tf.cumsum(tf.cast(parted, tf.int32)) - 1
        index = tf.range(tf.size(ids))
        letters_from = tf.math.unsorted_segment_min(index, tf.where(is_mark, -1, runs), tf.size(ids))
        letters_to = tf.math.unsorted_segment_max(index, tf.where(is_mark, -1, runs), tf.size(ids))
        first, last = tf.gather(letters_from, runs), tf.gather(letters_to, runs)

        is_stop = self._is_one_of(ids, (".",))
        is_initial = (tokens.ends - tokens.starts == 1) & ((index == first) | before(is_stop, False))
        is_initial &= ~self._is_one_of(ids, tuple("0123456789"))
        abbreviates = is_stop & before(is_initial | self._is_one_of(ids, ABBREVIATIONS), False) & (index - 1 == last)
        possessive = self._is_one_of(ids, ("'", "’")) & after(self._is_one_of(ids, ("s", "S")) & (index == last), False)
        return parted | possessive | (((index <= first) | (index > last)) & ~abbreviates & ~before(possessive, False))
