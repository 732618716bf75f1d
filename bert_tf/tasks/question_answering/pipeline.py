"""Question answering over any number of windows: the graph's twin of `answers.py`."""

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
    return ~tf.strings.regex_full_match(around(texts, tokens, places, 1, 1), r"[\p{Lu}\p{Ll}]{2}|\p{Nd}{2}")


class QuestionAnswerer(Pipeline):
    @property
    def example(self) -> dict[str, list]:
        return {"question": ["What is short?"], "context": ["This text is short."]}

    def __call__(self, question: tf.Tensor, context: tf.Tensor) -> Tensors:
        settings = self.spec.settings(QuestionSettings)
        count, room = tf.size(context), self.template.room(self.length, 1)
        query = self.leading(question)
        query = query._replace(counts=tf.minimum(query.counts, settings.query_room(room)))
        tokens = self.tokenize(limits.windowable(context, "context"))
        windows = slide(tokens, room - query.counts, settings.doc_stride)
        query, segment = query.rows(windows.texts), windows.segment
        logits = self.run(self.lay_out(query, segment))
        starts, ends = logits["start_logits"], logits["end_logits"]  # [windows, width]

        # Every span: [windows, its first token, its further tokens]
        firsts = tf.range(tf.shape(windows.best)[1])[None, :, None]
        lasts = firsts + tf.range(settings.max_answer_length)
        offsets, last_column = self.template.second_start(query.counts)[:, None, None], tf.shape(starts)[1] - 1
        scores = tf.gather(starts, tf.minimum(offsets + firsts, last_column), batch_dims=1)
        scores += tf.gather(ends, tf.minimum(offsets + lasts, last_column), batch_dims=1)
        begins, closes = (_at_word_edge(context, tokens, places) for places in (tokens.starts, tokens.ends))
        skipped = segment.firsts[:, None, None]
        is_whole = at(begins, skipped + firsts) & at(closes, skipped + lasts) & (lasts < segment.counts[:, None, None])
        scores = tf.where(windows.best[:, :, None] & is_whole, scores, _NO_SPAN)
        scores = tf.reshape(scores, [tf.shape(scores)[0], -1])
        span_scores, spans = tf.reduce_max(scores, axis=1), tf.argmax(scores, axis=1, output_type=tf.int32)

        null_scores = starts[:, 0] + ends[:, 0]
        chosen, null_window = (_best_window(s, windows.texts, count) for s in (span_scores, -null_scores))
        best, null = tf.gather(span_scores, chosen), tf.gather(null_scores, null_window)
        answers = best > _NO_SPAN
        if settings.null_score_diff_threshold is not None:
            answers &= null - best <= settings.null_score_diff_threshold

        span = tf.gather(spans, chosen)
        first = tf.gather(segment.firsts, chosen) + span // settings.max_answer_length
        start = tf.where(answers, at(tokens.starts, first), 0)
        end = tf.where(answers, at(tokens.ends, first + span % settings.max_answer_length), 0)
        totals = tf.reduce_logsumexp(starts, axis=1) + tf.reduce_logsumexp(ends, axis=1)
        score = tf.exp(tf.where(answers, best - tf.gather(totals, chosen), null - tf.gather(totals, null_window)))
        return {"answer": substrings(context, tf.range(count), start, end), "start": start, "end": end, "score": score}
