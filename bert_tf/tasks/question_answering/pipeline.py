"""Answers questions over any number of windows. It repeats `answerer.py` and `answers.py` as graph ops."""

import tensorflow as tf

from bert_tf.export import limits
from bert_tf.export.pipeline import Pipeline, slide
from bert_tf.export.text.tokens import Tokens, around, at, substrings
from bert_tf.model.kernels import Tensors
from bert_tf.tasks.question_answering.settings import QuestionSettings

_NO_SPAN = -1e30


def _best_window(scores: tf.Tensor, texts: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """[texts]: the first of each text's windows with its highest score."""
    is_best = scores >= tf.gather(tf.math.unsorted_segment_max(scores, texts, count), texts)
    return tf.math.unsorted_segment_min(tf.where(is_best, tf.range(tf.size(texts)), tf.size(texts) - 1), texts, count)


def _at_word_edge(texts: tf.Tensor, tokens: Tokens, places: tf.Tensor) -> tf.Tensor:
    """[tokens]: whether an answer may begin or end at each offset, by the rule in `answers.py`."""
    return ~tf.strings.regex_full_match(around(texts, tokens, places, 1, 1), r"[\p{Lu}\p{Ll}]{2}|\p{Nd}{2}")


class QuestionAnswerer(Pipeline):
    @property
    def example(self) -> dict[str, list]:
        return {"question": ["What is short?"], "context": ["This text is short."]}

    def __call__(self, question: tf.Tensor, context: tf.Tensor) -> Tensors:
        settings = self.spec.settings(QuestionSettings)
        count = tf.size(context)
        room = self.template.room(self.length, 1)
        query = self.leading(question)
        query = query._replace(counts=tf.minimum(query.counts, settings.query_room(room)))
        tokens = self.tokenize(limits.within_text_limit(context, "context"))
        windows = slide(tokens, room - query.counts, settings.doc_stride)
        query = query.rows(windows.texts)
        segment = windows.segment
        logits = self.run(self.lay_out(query, segment))
        starts, ends = logits["start_logits"], logits["end_logits"]  # [windows, width]

        # Score every span, as [windows, first token, number of further tokens].
        firsts = tf.range(tf.shape(windows.best)[1])[None, :, None]
        lasts = firsts + tf.range(settings.max_answer_length)
        offsets = self.template.second_start(query.counts)[:, None, None]
        last_column = tf.shape(starts)[1] - 1
        scores = tf.gather(starts, tf.minimum(offsets + firsts, last_column), batch_dims=1)
        scores += tf.gather(ends, tf.minimum(offsets + lasts, last_column), batch_dims=1)
        begins, closes = (_at_word_edge(context, tokens, places) for places in (tokens.starts, tokens.ends))
        skipped = segment.firsts[:, None, None]
        is_whole = at(begins, skipped + firsts) & at(closes, skipped + lasts) & (lasts < segment.counts[:, None, None])
        scores = tf.where(windows.best[:, :, None] & is_whole, scores, _NO_SPAN)
        scores = tf.reshape(scores, [tf.shape(scores)[0], -1])
        span_scores = tf.reduce_max(scores, axis=1)
        spans = tf.argmax(scores, axis=1, output_type=tf.int32)

        # Compare each text's best span with its lowest score for the empty answer.
        null_scores = starts[:, 0] + ends[:, 0]
        chosen = _best_window(span_scores, windows.texts, count)
        null_window = _best_window(-null_scores, windows.texts, count)
        best = tf.gather(span_scores, chosen)
        null = tf.gather(null_scores, null_window)
        has_answer = best > _NO_SPAN
        if settings.null_score_diff_threshold is not None:
            has_answer &= null - best <= settings.null_score_diff_threshold

        # Convert the span to character offsets, and its score to a probability within its window.
        span = tf.gather(spans, chosen)
        first = tf.gather(segment.firsts, chosen) + span // settings.max_answer_length
        start = tf.where(has_answer, at(tokens.starts, first), 0)
        end = tf.where(has_answer, at(tokens.ends, first + span % settings.max_answer_length), 0)
        log_normalizers = tf.reduce_logsumexp(starts, axis=1) + tf.reduce_logsumexp(ends, axis=1)
        span_log_probability = best - tf.gather(log_normalizers, chosen)
        null_log_probability = null - tf.gather(log_normalizers, null_window)
        score = tf.exp(tf.where(has_answer, span_log_probability, null_log_probability))
        return {"answer": substrings(context, tf.range(count), start, end), "start": start, "end": end, "score": score}
