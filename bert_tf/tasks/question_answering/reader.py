"""Reads paragraphs with their questions, from SQuAD's JSON or from a table."""

import dataclasses
from collections.abc import Hashable, Iterable, Sequence

from bert_tf.tasks.question_answering.options import SquadOptions
from bert_tf.tasks.question_answering.settings import QuestionSettings
from bert_tf.tasks.reader import Item, Reader, Split, Splits
from data_prep.datasets.cells import text_key
from data_prep.datasets.fields import column_usage
from data_prep.datasets.squad import Paragraph, paragraphs_of, question_columns, question_rows
from data_prep.io.console import InputError
from data_prep.io.sources import Source
from data_prep.io.tables import read_table


def _has_answers(split: Split) -> bool:
    return all(question.answers is not None for paragraph in split.examples for question in paragraph.questions)


class QuestionReader(Reader):
    options: SquadOptions
    options_class = SquadOptions
    example_name = "paragraphs"

    @property
    def has_negatives(self) -> bool:
        """Whether questions may have no answer, as in SQuAD 2.0."""
        if self.options.version_2_with_negative is not None:
            return self.options.version_2_with_negative
        if self.actions.do_train or not self.model:
            return False
        return self.model.spec.settings(QuestionSettings).null_score_diff_threshold is not None

    def read(self, source: Source, role: str) -> Split:
        table = question_rows(read_table(source, ["question", "context"]))
        table = self.chosen(table, role)
        usage = None
        if role != "predict":
            usage = column_usage(
                table, question_columns(table).values(), self.options, known=["version", "plausible_answers"]
            )
            # The columns in parentheses are bert-tf's own, and not in the user's file.
            usage = usage._replace(used=[name for name in usage.used if not name.startswith("(")])
        table, paragraphs = paragraphs_of(table, self.has_negatives, role == "train", self.options)
        return Split(role, paragraphs, table=table, usage=usage)

    def read_splits(self) -> Splits:
        actions = self.actions
        has_own_evaluation = actions.eval_file is not None or self.options.given("eval_fraction").get("eval_fraction")
        if not has_own_evaluation and actions.predict_file is not None and (actions.do_eval or actions.do_predict):
            # As in the original, one file serves evaluation and prediction, and its records are eval.tf_record.
            train = [self.read(self.input("train"), "train")] if actions.do_train else []
            dev = dataclasses.replace(self.read(self.input("predict"), "predict"), role="eval")
            is_scored = actions.do_eval or _has_answers(dev)
            shares_records = self.as_original or (is_scored and not self.options.picks_best)
            asked = dev if shares_records else dataclasses.replace(dev, role="predict")
            splits = Splits(train, [dev] if is_scored else [], [asked] if actions.do_predict else [])
            if train and not (is_scored or self.as_original) and self.options.eval_fraction:
                splits = self._with_held_out_rows(splits)
        else:
            splits = super().read_splits()
        if not all(map(_has_answers, splits.evals)):
            raise InputError("Scoring needs answers, but some of the questions to score have none.")
        if self.options.store_best_threshold and not ((splits.evals or splits.folds) and self.has_negatives):
            raise InputError(
                "`store_best_threshold` needs `version_2_with_negative`, and questions with answers to score."
            )
        return splits

    def items(self, example: Paragraph) -> Iterable[Item]:
        """Only training data has its answers' offsets read. Elsewhere the answer's first occurrence is used."""
        for _, question, answers, span in example.questions:
            if answers and not span and (start := example.context.find(answers[0])) >= 0:
                span = start, start + len(answers[0])
            spans = ((*span, "answer"),) if span else ()
            yield Item((question, example.context), () if answers else ("no answer",), spans)

    def groups(self, examples: Sequence[Paragraph]) -> Sequence[Hashable]:
        return [each.context if self.as_original else text_key(each.context) for each in examples]


READER = QuestionReader
