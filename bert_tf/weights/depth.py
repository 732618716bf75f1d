"""Makes a shallower model from a trained one."""

from dataclasses import replace

import numpy as np

from bert_tf.model.config import GLOBAL, LOCAL
from bert_tf.model.names import BLOCKS
from bert_tf.weights.stored import StoredModel
from data_prep.io.console import note, warn

_LAYER = f"{BLOCKS}layer."


def with_fewer_layers(model: StoredModel, depth: int | None) -> StoredModel:
    """Keeps `depth` evenly spaced layers, from the first to the last. A model that is no deeper stays as it is."""
    config = model.spec.config
    if not (model.tensors and depth and depth < config.num_hidden_layers):
        return model
    kept = np.linspace(0, config.num_hidden_layers - 1, depth).round().astype(int).tolist()
    note(f"Keeping layers {', '.join(str(index + 1) for index in kept)} of the {config.num_hidden_layers}.")
    tensors = {name: tensor for name, tensor in model.tensors.items() if not name.startswith(_LAYER)}
    for new, old in enumerate(kept):
        for name, tensor in model.tensors.items():
            if name.startswith(f"{_LAYER}{old}."):
                tensors[name.replace(f"{_LAYER}{old}.", f"{_LAYER}{new}.")] = tensor
    pattern = config.attention_pattern and "".join(LOCAL if config.window_of(index) else GLOBAL for index in kept)
    if pattern and any(config.window_of(new) != config.window_of(old) for new, old in enumerate(kept)):
        warn("The kept layers are global and local in a new order, which `transformers` follows only from version 5.")
    config = replace(config, num_hidden_layers=depth, attention_pattern=pattern)
    return replace(model, spec=replace(model.spec, config=config), tensors=tensors)
