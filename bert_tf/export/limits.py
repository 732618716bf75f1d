"""The limits on one request to a SavedModel. Past a limit, the graph fails with a message before doing the work."""

from typing import TypeVar

import tensorflow as tf

from bert_tf.inference.options import MAX_WINDOWED_CHARS

MAX_REQUEST_CHARS = 4_000_000
MAX_REQUEST_TEXTS = 10_000

T = TypeVar("T")


def asserted(condition: tf.Tensor, message: str, value: T) -> T:
    """Returns `value` behind an assertion, so that no op can use it unless the condition holds."""
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.nest.map_structure(tf.identity, value)


def _lengths(texts: tf.Tensor) -> tf.Tensor:
    # Bytes count too, since a run of stray continuation bytes counts as no UTF-8 character.
    return tf.maximum(tf.strings.length(texts, unit="UTF8_CHAR"), tf.strings.length(texts) // 4)


def within_count_limit(texts: tf.Tensor, name: str) -> tf.Tensor:
    message = f"{name} holds more than the limit of {MAX_REQUEST_TEXTS:,} texts. Split the request."
    return asserted(tf.size(texts) <= MAX_REQUEST_TEXTS, message, texts)


def within_size_limit(texts: tf.Tensor) -> tf.Tensor:
    """Limits a request's total characters, since the tokenizer takes over 100 bytes of memory for each."""
    message = f"The request has more than the limit of {MAX_REQUEST_CHARS:,} characters to read. Split it."
    return asserted(tf.reduce_sum(_lengths(texts)) <= MAX_REQUEST_CHARS, message, texts)


def within_text_limit(texts: tf.Tensor, name: str) -> tf.Tensor:
    """Limits the length of each text that the model reads in full, since the time grows with that length."""
    message = f"{name} is longer than the limit of {MAX_WINDOWED_CHARS:,} characters. Split it."
    return asserted(tf.reduce_all(_lengths(texts) <= MAX_WINDOWED_CHARS), message, texts)
