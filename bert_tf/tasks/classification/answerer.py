"""Turns raw texts into a classifier's answers, in plain Python."""

from collections.abc import Sequence

from bert_tf.inference.answerer import Answerer, overflows, stacked
from bert_tf.tasks.classification.settings import ClassifierSettings
from bert_tf.tasks.classification.targets import Target, target_of
from bert_tf.weights.heads import ClassifierHead
from bert_tf.weights.stored import ModelSpec
from data_prep.datasets.texts import text_windows
from data_prep.io.sources import Record
from data_prep.options import Options
from data_prep.text.sequences import Features
from data_prep.text.tokenizer import Tokenizer

EMPTY_TEXT_FIELDS: Record = {"confidence": 0.0, "is_sure": False, "is_familiar": False}


def with_optional_fields_last(fields: Record) -> Record:
    """Moves the fields that only some models have to the end, so that a table's other columns keep their order."""
    optional = {name: fields[name] for name in ("confidence", "is_familiar") if name in fields}
    return {name: value for name, value in fields.items() if name not in optional} | optional


class ClassAnswerer(Answerer):
    own_options = ("text_pair",)

    @classmethod
    def for_serving(cls, spec: ModelSpec, options: Options) -> ModelSpec:
        if spec.text.text_pair is None:  # A published model with one output is a reranker of a query and a passage.
            spec = spec.with_text(text_pair=not spec.head.labels)
        return spec

    @classmethod
    def inputs(cls, text_pair: bool) -> dict[str, bool]:
        return {"text": False, "text_pair": False} if text_pair else {"text": False}

    @classmethod
    def of_graph(cls, row: Record) -> Record:
        row = with_optional_fields_last({name: value for name, value in row.items() if name != "is_truncated"})
        return row | {"labels": list(filter(None, row["labels"]))} if "labels" in row else row

    @classmethod
    def cuts(cls, spec: ModelSpec, tokenizer: Tokenizer, request: Record) -> bool:
        settings = spec.settings(ClassifierSettings)
        if settings.long_texts != "windows":
            return overflows(spec, tokenizer, request)
        room = tokenizer.vocabulary.template.room(spec.text.max_seq_length or spec.config.max_length, 0)
        ids = tokenizer.encode(spec.text.prompt + request["text"])
        return len(text_windows(ids, room)) > (settings.max_windows or 1)

    @classmethod
    def for_empty_text(cls, answer: Record) -> Record:
        nothing: Record = {"label": None, "labels": [], "score": None, "scores": None}
        nothing |= EMPTY_TEXT_FIELDS
        return {name: nothing.get(name, value) for name, value in answer.items()}

    def __call__(self, requests: Sequence[Record], batch_size: int) -> list[Record]:
        settings = self.spec.settings(ClassifierSettings)
        target = target_of(self.spec.head_as(ClassifierHead), settings)
        if settings.long_texts != "windows":
            rows = self.outputs(self.truncated(requests, keeps_tail=settings.long_texts == "head_tail"), batch_size)
            return [self._answer(target, row) for row in rows]
        room = self.template.room(self.length, 0)
        prompt = self.spec.text.prompt
        windows = [
            text_windows(self.tokenizer.encode(prompt + each["text"]), room)[: settings.max_windows or 1]
            for each in requests
        ]
        window_outputs = iter(self.outputs([(ids, None) for own in windows for ids in own], batch_size))
        return [self._answer(target, target.pooled(stacked([next(window_outputs) for _ in own]))) for own in windows]

    def _answer(self, target: Target, outputs: Features) -> Record:
        answer = target.answer(outputs["logits"])
        if familiarity := self.spec.familiarity:
            answer["is_familiar"] = bool(familiarity.is_familiar(outputs["vector"]))
            if "is_sure" in answer:
                answer["is_sure"] &= answer["is_familiar"]
        return with_optional_fields_last(answer)


ANSWERER = ClassAnswerer
