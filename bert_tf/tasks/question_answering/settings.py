"""The settings that a question-answering model stores."""

from dataclasses import dataclass

from data_prep.datasets.squad import Windowing
from data_prep.text.sequences import Template


@dataclass(frozen=True)
class QuestionSettings:
    """What a model remembers of how it reads contexts and chooses answers. The options have the same names."""

    doc_stride: int = 128
    max_query_length: int = 64
    max_answer_length: int = 30
    null_score_diff_threshold: float | None = None  # With None, the model always answers.

    def query_room(self, room: int) -> int:
        """The most tokens that a question keeps, of the `room` that it shares with some context."""
        return min(self.max_query_length, room * 3 // 4)

    def windowing(self, length: int, template: Template) -> Windowing:
        return Windowing(length, self.doc_stride, self.query_room(template.room(length, 1)))
