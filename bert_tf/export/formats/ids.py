"""The code shared by the formats whose model takes token ids, and whose tokenizer is in files beside it."""

from typing import Any

import tensorflow as tf

from bert_tf.export.pipeline import Servable
from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import Tensors
from bert_tf.weights.tokenizer_files import write_tokenizer_definition, write_tokenizer_files


def input_specs(servable: Servable) -> dict[str, tf.TensorSpec]:
    example = servable.pipeline.token_example()
    return {name: tf.TensorSpec([None] * values.ndim, tf.int32, name) for name, values in example.items()}


def head_function(servable: Servable, skip_padding: bool) -> Any:
    """Returns a `tf.function` from positional inputs, in the order of `input_specs`, to the head's raw outputs."""
    specs = input_specs(servable)

    def outputs(*inputs: tf.Tensor) -> Tensors:
        return servable.model(dict(zip(specs, inputs, strict=True)), mode=Mode(skip_padding=skip_padding, tiles=False))

    return tf.function(outputs, input_signature=list(specs.values()), autograph=False)


def finish(servable: Servable, function: Any, folder: str) -> str:
    """Writes the tokenizer beside the model, and returns the export's summary."""
    spec = servable.spec
    write_tokenizer_files(folder, spec)
    write_tokenizer_definition(folder, spec)
    inputs = [each.name for each in function.input_signature]
    outputs = function.get_concrete_function().structured_outputs
    return f"{', '.join(inputs)} -> {', '.join(outputs)}"
