"""A model with its Keras layers, which can also be saved, trained further and exported."""

import dataclasses
from functools import cached_property

import numpy as np
import tensorflow as tf

from bert_tf.engines.base import Engine
from bert_tf.export.formats.ids import input_specs
from bert_tf.export.pipeline import Servable
from bert_tf.inference.answerer import Runtime
from bert_tf.model.encoder import Mode
from bert_tf.model.names import POOLER
from bert_tf.startup import require_tensorflow_backend
from bert_tf.tasks.classification.label_names import zero_shot
from bert_tf.tasks.embedding.options import Pooling
from bert_tf.tasks.loading import load_model, load_task
from bert_tf.tasks.lookup import load_answerer
from bert_tf.tasks.options import Serving
from bert_tf.tasks.question_answering.options import Answering
from bert_tf.weights.fingerprint import fingerprint
from bert_tf.weights.heads import HEADLESS, PreTrainingHead, stored_name
from bert_tf.weights.stored import ModelSpec, StoredModel
from bert_tf.weights.transfer import tensors_of
from data_prep.io.console import InputError, quietly
from data_prep.text.sequences import Features


def serving_spec(source: StoredModel, options: Serving) -> ModelSpec:
    """Each setting comes from the options, or else from the model, or else from its task's default."""
    spec = source.spec
    own_task = spec.head.task if load_answerer(spec.head.task).can_serve(spec) else HEADLESS
    task = stored_name(options.task or own_task)
    if task not in (own_task, HEADLESS):
        raise InputError(f"{source.origin} has no trained head for {options.task}. Train one, or leave out `task`.")
    answerer = load_answerer(task)
    if task != HEADLESS and (given := options.given(*Pooling.declared())):
        raise InputError(f"`{next(iter(given))}` shapes sentence vectors. Add `task={HEADLESS}`.")
    if foreign := options.given(*Answering.declared(), "text_pair").keys() - set(answerer.own_options):
        raise InputError(f"`{min(foreign)}` is for another task than that of {source.origin}. Leave it out.")
    spec = spec.with_text(**options.given("max_seq_length", "text_pair", "prompt_name"))
    spec = answerer.for_serving(spec, options)
    _ = spec.text.prompt  # An unknown prompt name fails here.
    length = spec.text.max_seq_length or min(answerer.usual_length, spec.config.max_length)
    spec.check_length(length)
    return spec.with_text(max_seq_length=length)


def _vectors(encoder: StoredModel, texts: list[str]) -> np.ndarray:
    with quietly():
        answers = KerasEngine(encoder, Serving()).answer([{"text": text} for text in texts])
    return np.array([answer["embedding"] for answer in answers], np.float32)


def traced(servable: Servable) -> Runtime:
    require_tensorflow_backend("Predicting from a model")
    function = tf.function(lambda features: servable.model(features, mode=Mode()), autograph=False)
    graph = function.get_concrete_function(input_specs(servable))

    def run(features: Features) -> Features:
        outputs = graph({name: tf.constant(values) for name, values in features.items()})
        return {name: values.numpy() for name, values in outputs.items()}

    return Runtime(run, 32)


class KerasEngine(Engine):
    def __init__(self, source: StoredModel, options: Serving) -> None:
        if options.task != HEADLESS:
            source.check_may_answer()
        if options.labels is not None:
            prompted = source.spec.with_text(**options.given("prompt_name"))
            source = zero_shot(dataclasses.replace(source, spec=prompted), options.labels, _vectors)
        super().__init__(serving_spec(source, options), lambda: traced(self.servable))
        self.model = load_model(self.spec, source, will_train=False)
        self.servable = Servable(self.spec, self.model, load_task(self.spec.head.task).pipeline)
        self.pair_is_optional = source.spec.text.text_pair is None and options.text_pair is None
        self.may_suit_search = source.is_sentence_encoder and source.spec.head.task == HEADLESS
        # Of the source's tensors, only those that the model lacks stay in memory, such as an unused pooler.
        # Another task's head is dropped.
        used = self.model.named_weights()
        prefix = "" if self.spec.head.task == source.spec.head.task else POOLER
        unused = {name: each for name, each in source.tensors.items() if name not in used and name.startswith(prefix)}
        length_is_known = bool(source.spec.text.max_seq_length or options.max_seq_length)
        self._source = dataclasses.replace(source, tensors=unused, length_is_known=length_is_known)

    @cached_property
    def fingerprint(self) -> str | None:
        return fingerprint(self.spec, tensors_of(self.model)) if self.task == HEADLESS else None

    def stored(self) -> StoredModel:
        """Returns the weights, with the settings that they are served with."""
        spec = self.spec.with_text(text_pair=None) if self.pair_is_optional else self.spec
        if isinstance(spec.head, PreTrainingHead):  # It is served without its next-sentence head, but keeps it.
            spec = dataclasses.replace(spec, head=self._source.spec.head)
        return dataclasses.replace(self._source, spec=spec, tensors=self._source.tensors | tensors_of(self.model))
