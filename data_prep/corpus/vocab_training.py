"""Counts a corpus's words in bounded memory, and learns a WordPiece vocabulary from the counts."""

import string
from collections import Counter
from functools import partial
from itertools import islice

from data_prep.corpus.documents import RawDocument, clean_chunk
from data_prep.corpus.sources import Corpus
from data_prep.io.console import note, progress
from data_prep.io.workers import Workers
from data_prep.text.tokenizer import Tokenizer
from data_prep.text.vocab import CONTINUATION, Specials, Vocab
from data_prep.text.wordpiece import split_chunks, words_of_chunk

MAX_COUNTED_WORDS = 1_000_000
MAX_LEARNED_WORDS = 200_000
_MAX_PIECE_CHARS = 30
_ALPHABET_SHARE = 0.3  # Single characters may take this share of the vocabulary.
_LEARNER_PASSES = 4


def _count_chunk(chunk: list[RawDocument], do_lower_case: bool) -> Counter[str]:
    chunks = Counter(part for _, sentences in clean_chunk(chunk) for part in split_chunks(" ".join(sentences)))
    words: Counter[str] = Counter()
    for text, count in chunks.items():
        for word in words_of_chunk(text, do_lower_case):
            words[word] += count
    return words


def count_words(corpus: Corpus, do_lower_case: bool, workers: Workers) -> Counter[str]:
    """Counts words as the tokenizer splits them. Whenever there are too many, the rarer half is dropped."""
    words: Counter[str] = Counter()
    with progress("Counting words", unit=" MB") as bar:
        for counts in workers.map(partial(_count_chunk, do_lower_case=do_lower_case), corpus.chunks()):
            words.update(counts)
            if len(words) > MAX_COUNTED_WORDS:
                words = Counter(dict(words.most_common(MAX_COUNTED_WORDS // 2)))
            bar.update()
    if not words:
        raise corpus.empty_error()
    return words


def _alphabet(words: Counter[str], limit: int) -> list[str]:
    """The commonest characters. Those of longer words also get their `##` form, so such words never become [UNK]."""
    characters: Counter[str] = Counter()
    for word, count in words.items():
        for char in word:
            characters[char] += count
    in_words = {char for word in words if len(word) > 1 for char in word}
    forms = []
    for char, _ in characters.most_common():
        forms += [char, CONTINUATION + char] if char in in_words else [char]
    return forms[:limit]


def _ascii_forms(words: Counter[str]) -> list[str]:
    """Later texts will have characters that a small corpus lacks, such as the question mark."""
    is_cased = any(word != word.lower() for word in words)
    in_words = string.digits + (string.ascii_letters if is_cased else string.ascii_lowercase)
    return [*string.punctuation, *in_words, *(CONTINUATION + char for char in in_words)]


def learn_vocab(words: Counter[str], size: int) -> Vocab:
    """Learns a vocabulary of exactly `size` tokens. This imports TensorFlow.

    If the text is too small to fill the vocabulary, it gets the ASCII characters that it lacks, and then [unusedN].
    """
    from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

    ideographic = sum(count for word, count in words.items() if len(word) == 1) > 0.5 * words.total()
    alphabet_share = 0.9 if ideographic else _ALPHABET_SHARE
    alphabet = _alphabet(words, max(int(size * alphabet_share), min(size - 5, 120)))
    fixed = dict.fromkeys([*Specials(), *alphabet])
    usable = (
        (word, count)
        for word, count in words.most_common()
        if 1 < len(word) <= _MAX_PIECE_CHARS and fixed.keys() >= set(word)
    )
    counts = list(islice(usable, MAX_LEARNED_WORDS))
    options = {
        "max_token_length": _MAX_PIECE_CHARS,
        "num_iterations": _LEARNER_PASSES,
        "joiner": CONTINUATION,
        "include_joiner_token": True,
        "reserved_tokens": [],
    }
    params = learner.Params(**dict.fromkeys(learner.Params._fields) | options)

    # The learner keeps pieces seen at least `threshold` times. Its own search for the threshold starts from ten
    # million and may stop 5% short. Ours takes a few rounds to find the highest threshold that fills the
    # vocabulary, and then drops the excess pieces.
    room = size - len(fixed)
    low = 1
    high = max(2, counts[0][1] + 1) if counts else 1
    pieces: list[str] = []
    threshold = max(1, counts[min(room, len(counts) - 1)][1]) if counts else 1
    with progress("Learning pieces", unit=" rounds") as bar:
        while counts and low <= threshold < high:
            learned = [piece for piece in learner.learn_with_thresh(counts, threshold, params) if piece not in fixed]
            if len(learned) >= room or threshold == 1:
                pieces = learned
                low = threshold + 1
                if len(learned) <= 1.03 * room:
                    break
            else:
                high = threshold
            guess = round(threshold * (len(learned) / max(room, 1)) ** 1.3)
            threshold = min(max(guess, low), high - 1)
            bar.update()
    tokens = list(dict.fromkeys([*fixed, *pieces[:room], *_ascii_forms(words)]))[:size]
    if size - len(tokens) > 0.05 * size:
        note(f"The text gives only {len(tokens):,} pieces. The other {size - len(tokens):,} entries are [unusedN].")
    return Vocab([*tokens, *(f"[unused{index}]" for index in range(size - len(tokens)))])


def missing_words(words: Counter[str], tokenizer: Tokenizer, count: int) -> list[str]:
    """The words whose own entries would save the most tokens. Numbers, and words seen once, are skipped."""
    savings = Counter(
        {
            word: seen * max(len(tokenizer.encode(word)) - 1, 1)
            for word, seen in words.items()
            if seen > 1
            and word not in tokenizer.vocabulary.ids
            and len(word) <= _MAX_PIECE_CHARS
            and not word.isdigit()
        }
    )
    return [word for word, _ in savings.most_common(count)]
