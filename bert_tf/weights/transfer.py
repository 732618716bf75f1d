"""Copies tensors between a stored model and a live one."""

import random
import threading
from collections.abc import Callable

import keras
import numpy as np

from bert_tf.model.config import GELU_TANH, BertConfig, Head
from bert_tf.model.heads import TaskModel
from bert_tf.model.layers import BertLayer
from bert_tf.model.names import BLOCKS, CLASSIFIER, part_of
from bert_tf.weights.labels import matching_rows
from bert_tf.weights.scale import have_similar_scales, is_standardized, rescaled
from bert_tf.weights.stored import IN_MEMORY, Arrays, ModelSpec, StoredModel
from data_prep.io.console import InputError, note, some

_SEEDING = threading.Lock()


def _reoriented(tensor: np.ndarray, leaf: str) -> np.ndarray:
    """Keras keeps a kernel as [inputs, outputs], and files as [outputs, inputs]."""
    return tensor.T if leaf == "kernel" else tensor


def _stored_shape(weight: keras.Variable) -> tuple[int, ...]:
    return tuple(reversed(weight.shape)) if weight.name == "kernel" else tuple(weight.shape)


def tensors_of(model: TaskModel) -> Arrays:
    """Returns the model's weights in their stored layout, with any adapters merged in."""
    tensors = {name: _reoriented(weight.numpy(), weight.name) for name, weight in model.named_weights().items()}
    for name, adapter in model.adapters.by_kernel.items():
        tensors[name] = tensors[name] + adapter.kernel_change().T
    return tensors


def assign_tensors(model: BertLayer, tensors: Arrays) -> None:
    for name, weight in model.named_weights().items():
        if name in tensors:
            weight.assign(_reoriented(tensors[name], weight.name))


def _with_matching_classifier(tensors: Arrays, old: Head, model: TaskModel, will_train: bool) -> Arrays:
    """Drops a classifier that was trained for something else. Otherwise each label that stays keeps its row."""
    new = model.head
    others = {name: tensor for name, tensor in tensors.items() if not name.startswith(CLASSIFIER)}
    if len(others) == len(tensors) or old.task != new.task or bool(old.labels) != bool(new.labels):
        return others
    if is_standardized(new):
        return rescaled(tensors, old, new) if old.labels == new.labels and have_similar_scales(old, new) else others
    if not new.labels:
        return rescaled(tensors, old, new)
    rows = matching_rows(old.labels, new.labels, will_train)
    kept = [at for at, row in enumerate(rows) if row is not None]
    head = {name: weight for name, weight in model.named_weights().items() if name.startswith(CLASSIFIER)}
    if not kept or any(tensors[name].shape[1:] != _stored_shape(weight)[1:] for name, weight in head.items()):
        return others
    for name, weight in head.items():
        others[name] = _reoriented(weight.numpy(), weight.name).copy()
        others[name][kept] = tensors[name][[row for row in rows if row is not None]]
    return others


def _check_encoder(source: StoredModel, shapes: dict[str, tuple[int, ...]]) -> None:
    wanted = {name for name in shapes if part_of(name) == "encoder"}
    if missing := sorted(wanted - source.tensors.keys()):
        raise InputError(
            f"{source.origin} lacks {len(missing)} of the {len(wanted)} encoder weights, such as {missing[0]}. "
            "Use a complete BERT checkpoint, with its own config."
        )
    for name in sorted(wanted):
        if source.tensors[name].shape != shapes[name]:
            raise InputError(
                f"The config does not fit {source.origin}: {name} is {list(source.tensors[name].shape)} there, "
                f"and {list(shapes[name])} by the config. Use the checkpoint's own config."
            )
    if extra := sorted(name for name in source.tensors.keys() - wanted if name.startswith(BLOCKS)):
        raise InputError(f"The config does not fit {source.origin}: it has no place for {extra[0]}.")


def new_model(
    kind: Callable[[BertConfig, Head, str], TaskModel],
    config: BertConfig,
    head: Head,
    precision: str = "float32",
    seed: int = 0,
) -> TaskModel:
    """Builds a seeded model. Keras seeds new weights from Python's `random`, whose state is restored afterwards."""
    with _SEEDING:
        state = random.getstate()
        random.seed(seed)
        try:
            return kind(config, head, precision)
        finally:
            random.setstate(state)


def load_weights(model: TaskModel, spec: ModelSpec, source: StoredModel, will_train: bool) -> None:
    """Gives the model of `spec` every part of `source` that fits. Other parts are new, so they must train."""
    config = spec.config
    summary = (
        f"{config.num_hidden_layers} layers, {config.hidden_size} wide, {model.count_params():,} parameters, "
        f"{'uncased' if spec.do_lower_case else 'cased'}"
        + {GELU_TANH: ", tanh GELU", "gelu": ", erf GELU"}.get(config.hidden_act, "")
    )
    if not source.tensors:
        if not will_train:
            raise InputError("There is no trained model to use. Pass `init_checkpoint`, or add `do_train`.")
        note(f"Starting from random weights: {summary}.")
        return

    shapes = {name: _stored_shape(weight) for name, weight in model.named_weights().items()}
    _check_encoder(source, shapes)
    tensors = _with_matching_classifier(source.tensors, source.spec.head, model, will_train)
    parts = list(dict.fromkeys(sorted(map(part_of, shapes), key=lambda part: part != "encoder")))
    unfit = {part_of(name) for name, shape in shapes.items() if name not in tensors or tensors[name].shape != shape}
    new = [part for part in parts if part in unfit]
    old_head = source.spec.head
    reason = ""
    if "classifier head" in new and f"{CLASSIFIER}weight" in source.tensors:
        reason = f" (its own is for {old_head.task} with {old_head.num_outputs} outputs, not {spec.head.num_outputs})"
        if (old_head.task, old_head.num_outputs) == (spec.head.task, spec.head.num_outputs):
            others = f"other labels: {some(list(old_head.labels), 5)}" if old_head.labels else "another scale"
            reason = f" (its own has {others})"
    if new and not will_train:
        raise InputError(
            f"{source.origin} has no trained {' or '.join(new)}{reason}. Train it first with `do_train`, "
            "or name a model that was trained for this task."
        )
    assign_tensors(model, {name: tensor for name, tensor in tensors.items() if part_of(name) not in unfit})
    origin = "the given model" if source.origin == IN_MEMORY else source.origin
    note(f"Loaded {origin} ({summary}): {', '.join(part for part in parts if part not in unfit)}.")
    if new:
        note(f"New, from random weights: {', '.join(new)}{reason}.")
