"""Chooses between the model that a run names and one that its `output_dir` already holds."""

import os
from collections.abc import Callable

import numpy as np

from bert_tf.model.names import CLASSIFIER
from bert_tf.training.settings import read_settings, weights_checksum
from bert_tf.weights.locate import locate_in
from bert_tf.weights.stored import StoredModel
from data_prep.io.console import InputError, note

Named = str | StoredModel | None


def _differing_tensors(first: StoredModel, second: StoredModel) -> list[str]:
    shared = first.tensors.keys() & second.tensors.keys()
    return [name for name in shared if not np.array_equal(first.tensors[name], second.tensors[name])]


def _is_rescaled(name: str, first: StoredModel, second: StoredModel) -> bool:
    """Whether this is a classifier's tensor that differs only in scale, as it does after temperature scaling."""
    one, other = (each.tensors[name] / max(np.linalg.norm(each.tensors[name]), 1e-30) for each in (first, second))
    return name.startswith(CLASSIFIER) and one.shape == other.shape and np.allclose(one, other, atol=1e-5)


def model_to_use(
    folder: str, named: Named, will_train: bool, open_model: Callable[[Named], StoredModel]
) -> StoredModel:
    """Without training, the original's commands name the initial checkpoint, but mean the folder's trained model."""
    found = None if will_train else locate_in(folder)
    if found is None:
        return open_model(named)
    is_path = isinstance(named, str)
    own = open_model(found.prefix or found.folder)
    if not named or (is_path and os.path.realpath(str(named)) in map(os.path.realpath, (folder, found.folder))):
        return own
    other = open_model(named)
    settings = read_settings(folder) or {}
    differing = _differing_tensors(own, other)
    if not (differing or is_path):
        return other
    # The original's own runs do not say what they began from.
    began_from = found.prefix or settings.get("init_checkpoint") == {"content": weights_checksum(other)}
    was_calibrated_from = not settings and all(_is_rescaled(name, own, other) for name in differing)
    if differing and not (was_calibrated_from or (is_path and began_from)):
        raise InputError(
            f"{folder} holds another model than the one to use, and its scores would be replaced. "
            "Choose a new `output_dir`."
        )
    note(f"{folder} holds a trained model, which is used instead of `init_checkpoint`.")
    return own if is_path else other
