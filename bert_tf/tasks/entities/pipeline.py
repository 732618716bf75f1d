"""Finds named entities in raw text. It repeats `answerer.py` and `words.py` as graph ops."""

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
    group_ids,
    indices_of,
    spread,
    substrings,
)
from bert_tf.export.text.wordpiece import PlainTokenizer
from bert_tf.model.kernels import Tensors
from bert_tf.tasks.entities.settings import EntitySettings
from bert_tf.tasks.entities.words import RULE_VOCAB
from data_prep.datasets.tags import is_outside, split_tag
from data_prep.datasets.word_cuts import ABBREVIATIONS
from data_prep.text.wordpiece import UNSPACED_RANGES

# This is the rule of `lacks_its_space`, over a punctuation mark and the two characters on each side of it.
_LACKS_ITS_SPACE = r"(?s)\p{Ll}{2}\.\p{Lu}\p{Ll}|..[,;:!?()]\pL."


def _lines_of(texts: tf.Tensor, tokens: Tokens, rows: tf.Tensor) -> tf.Tensor:
    """[tokens]: a number that is the same within a line, and differs from the line before."""
    codes, bounds = decode(texts)
    breaks = tf.cumsum(tf.cast((codes == ord("\n")) | (codes == ord("\r")), tf.int32))
    return tf.gather(breaks, tf.gather(bounds, rows) + tokens.starts)


def _in_passages(tokens: Tokens, begins_passage: tf.Tensor) -> Tokens:
    """Regroups the tokens into passages. The first always starts at 0, so that there is one even without tokens."""
    firsts = tf.concat([[0], indices_of(begins_passage)[1:]], 0)
    return tokens._replace(firsts=firsts, counts=tf.concat([firsts[1:], [tf.size(tokens.ids)]], 0) - firsts)


def _with_unspaced_apart(
    texts: tf.Tensor, rows: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor
) -> tuple[tf.Tensor, ...]:
    """Splits words so that each character of a script without spaces is one. Returns their rows, starts and ends."""
    codes, bounds = decode(texts)
    words, within = spread(ends - starts)
    rows = tf.gather(rows, words)
    places = tf.gather(starts, words) + within
    codes = tf.gather(codes, tf.gather(bounds, rows) + places)
    is_unspaced = tf.reduce_any([(codes >= first) & (codes <= last) for first, last in UNSPACED_RANGES], axis=0)
    begins = (within == 0) | is_unspaced | before(is_unspaced, False)
    firsts, lasts = indices_of(begins), indices_of(after(begins, True))
    return tf.gather(rows, firsts), tf.gather(places, firsts), tf.gather(places, lasts) + 1


class EntityFinder(Pipeline):
    """Outputs are [texts, entities], padded with empty strings and -1."""

    @property
    def settings(self) -> EntitySettings:
        return self.spec.settings(EntitySettings)

    def __call__(self, text: tf.Tensor) -> Tensors:
        text = limits.within_text_limit(text, "text")
        tokens, begins_word = self._words(text)
        room = self.template.room(self.length, 0)
        count = tf.size(text)
        rows, places = spread(tokens.counts)
        begins_sentence = places == 0
        if self.settings.document_context is not None:
            lines = _lines_of(text, tokens, rows)
            begins_sentence |= lines != before(lines, -1)
        # As in training, a model reads each sentence alone unless it learned with their document around them.
        passages = tokens if self.settings.document_context else _in_passages(tokens, begins_sentence)
        windows = slide(passages, tf.fill(tf.shape(passages.counts), room), room // 2)
        logits = self.run(self.lay_out(windows.segment))["logits"]
        # Each token has one best window, and the windows are in order. So this gives one tag for each token.
        owned = tf.where(windows.best)
        probabilities = tf.nn.softmax(tf.gather_nd(logits[:, 1:], owned))
        tags = tf.argmax(probabilities, axis=-1, output_type=tf.int32)

        # A word's tag is that of its first token.
        words = indices_of(begins_word)
        word_ends = tf.gather(tokens.ends, tf.concat([words, [tf.size(rows)]], 0)[1:] - 1)
        tags = tf.gather(tags, words)

        # As in `entities_of`, an entity goes on while its type stays the same and no prefix begins or ends one.
        labels = self.spec.head.labels
        prefixes, kinds = zip(*map(split_tag, labels), strict=True)
        inside = tf.gather([not is_outside(label) for label in labels], tags)
        kind = tf.gather([kinds.index(name) for name in kinds], tags)
        open_kind = tf.where(inside & tf.gather([prefix in "BI" for prefix in prefixes], tags), kind, -1)
        continues = tf.gather([prefix in "IEL" for prefix in prefixes], tags) & (kind == before(open_kind, -1))
        continues &= ~tf.gather(begins_sentence, words)
        firsts, lasts = indices_of(inside & ~continues), indices_of(inside & ~after(continues, False))

        first_tokens = tf.gather(words, firsts)
        owners = tf.gather(rows, first_tokens)
        start = tf.gather(tokens.starts, first_tokens)
        end = tf.gather(word_ends, lasts)
        found = {
            "type": tf.gather(kinds, tf.gather(tags, firsts)),
            "text": substrings(text, owners, start, end),
            "start": start,
            "end": end,
            "score": tf.math.unsorted_segment_mean(
                tf.gather(tf.reduce_max(probabilities, axis=1), words),
                tf.where(inside, group_ids(inside & ~continues), -1),
                tf.size(firsts),
            ),
        }

        # Pad the flat list of entities into one row for each text.
        counts = count_by(owners, count)
        columns = tf.range(tf.maximum(tf.reduce_max(counts), 1))[None]
        real = columns < counts[:, None]
        index = tf.cumsum(counts, exclusive=True)[:, None] + columns
        return {
            name: tf.where(real, at(values, index), "" if values.dtype == tf.string else tf.constant(-1, values.dtype))
            for name, values in found.items()
        }

    @cached_property
    def _word_splitter(self) -> PlainTokenizer:
        """The tokenizer that finds the words. For that it needs only the few tokens that the rules name."""
        if isinstance(self.tokenize, PlainTokenizer):
            return self.tokenize
        return PlainTokenizer(RULE_VOCAB, do_lower_case=False)

    def _words(self, texts: tf.Tensor) -> tuple[Tokens, tf.Tensor]:
        """Returns the model's tokens, and marks those that begin a word."""
        tokens = self._word_splitter(texts)
        rows, places = spread(tokens.counts)
        begins = self._begins_word(texts, tokens, places)
        if self.settings.cuts_marks:
            begins |= tokens.is_punctuation | before(tokens.is_punctuation, False)
        if self._word_splitter is self.tokenize and not self.settings.cuts_unspaced:
            return tokens, begins
        # As in training, each word is tokenized by itself, after a space.
        firsts = indices_of(begins)
        rows = tf.gather(rows, firsts)
        starts = tf.gather(tokens.starts, firsts)
        ends = tf.gather(tokens.ends, tf.concat([firsts, [tf.size(begins)]], 0)[1:] - 1)
        if self.settings.cuts_unspaced:
            rows, starts, ends = _with_unspaced_apart(texts, rows, starts, ends)
        pieces = self.tokenize(tf.strings.join([" ", substrings(texts, rows, starts, ends)]))
        words, within = spread(pieces.counts)
        counts = count_by(tf.gather(rows, words), tf.size(texts))
        spans = {"starts": tf.gather(starts, words), "ends": tf.gather(ends, words)}
        return pieces._replace(**spans, firsts=tf.cumsum(counts, exclusive=True), counts=counts), within == 0

    def _is_one_of(self, ids: tf.Tensor, spellings: tuple[str, ...]) -> tf.Tensor:
        splitter = self._word_splitter
        wanted = [splitter.vocab.ids.get(s.lower() if splitter.do_lower_case else s, -1) for s in spellings]
        return tf.reduce_any(ids[:, None] == wanted, axis=1)

    def _begins_word(self, texts: tf.Tensor, tokens: Tokens, places: tf.Tensor) -> tf.Tensor:
        """Marks the tokens that begin a word, by the rules and the steps of `words.first_tokens`."""
        ids, is_mark = tokens.ids, tokens.is_punctuation
        is_divider = self._is_one_of(ids, ("—", "/")) | (self._is_one_of(ids, ("-",)) & (ids == after(ids, -1)))
        is_divider |= is_mark & tf.strings.regex_full_match(
            around(texts, tokens, tokens.starts, 2, 3), _LACKS_ITS_SPACE
        )
        begins_run = (places == 0) | (tokens.starts > before(tokens.ends, 0))
        begins_run = begins_run | tokens.is_ideograph | before(tokens.is_ideograph, False)
        begins_run |= is_divider | before(is_divider, False)
        runs = tf.cumsum(tf.cast(begins_run, tf.int32)) - 1
        index = tf.range(tf.size(ids))
        letters_from = tf.math.unsorted_segment_min(index, tf.where(is_mark, -1, runs), tf.size(ids))
        letters_to = tf.math.unsorted_segment_max(index, tf.where(is_mark, -1, runs), tf.size(ids))
        first, last = tf.gather(letters_from, runs), tf.gather(letters_to, runs)

        is_stop = self._is_one_of(ids, (".",))
        is_initial = (tokens.ends - tokens.starts == 1) & ((index == first) | before(is_stop, False))
        is_initial &= ~self._is_one_of(ids, tuple("0123456789"))
        abbreviates = is_stop & before(is_initial | self._is_one_of(ids, ABBREVIATIONS), False) & (index - 1 == last)
        possessive = self._is_one_of(ids, ("'", "’")) & after(self._is_one_of(ids, ("s", "S")) & (index == last), False)
        at_edge = (index <= first) | (index > last)
        return begins_run | possessive | (at_edge & ~abbreviates & ~before(possessive, False))
