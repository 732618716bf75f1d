"""What one request may ask of a server. Past a limit, the graph fails with a message before it does the work."""

from typing import TypeVar

import tensorflow as tf

MAX_WINDOWED_CHARS = 100_000
MAX_REQUEST_CHARS = 4_000_000
MAX_REQUEST_TEXTS = 10_000

T = TypeVar("T")


def provided(condition: tf.Tensor, message: str, value: T) -> T:
    """`value`, once the condition is known to hold."""
    with tf.control_dependencies([tf.debugging.Assert(condition, [message])]):
        return tf.nest.map_structure(tf.identity, value)


def _lengths(texts: tf.Tensor) -> tf.Tensor:
    # Bytes count too, since a run of stray ones is no UTF-8 character.
    return tf.maximum(tf.strings.length(texts, unit="UTF8_CHAR"), tf.strings.length(texts) // 4)


def few_enough(texts: tf.Tensor, name: str) -> tf.Tensor:
    message = f"{name} holds more than the limit of {MAX_REQUEST_TEXTS:,} texts. Split the request."
    return provided(tf.size(texts) <= MAX_REQUEST_TEXTS, message, texts)


def readable(texts: tf.Tensor) -> tf.Tensor:
    """The tokenizer takes over 100 bytes of memory for each character."""
    message = f"The request has more than the limit of {MAX_REQUEST_CHARS:,} characters to read. Split it."
    return provided(tf.reduce_sum(_lengths(texts)) <= MAX_REQUEST_CHARS, message, texts)


def windowable(texts: tf.Tensor, name: str) -> tf.Tensor:
    """A text that the model reads in full costs time in proportion."""
    message = f"{name} is longer than the limit of {MAX_WINDOWED_CHARS:,} characters. Split it."
    return provided(tf.reduce_all(_lengths(texts) <= MAX_WINDOWED_CHARS), message, texts)
