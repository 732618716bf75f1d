"""What the formats share whose model takes token ids, and has its tokenizer in files beside it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bert_tf.export.pipeline import Servable
from bert_tf.model.encoder import Mode
from bert_tf.model.kernels import Tensors
from bert_tf.weights.tokenizer_files import write_tokenizer_definition, write_tokenizer_files
from data_prep.text.sequences import Features


def input_specs(servable: Servable) -> dict[str, tf.TensorSpec]:
    example = servable.pipeline.token_example()
    return {name: tf.TensorSpec([None] * values.ndim, tf.int32, name) for name, values in example.items()}


def head_function(servable: Servable, skip_padding: bool) -> Any:
    """The head's raw outputs, from the inputs in their order."""
    specs = input_specs(servable)

    def outputs(*inputs: tf.Tensor) -> Tensors:
        return servable.model(dict(zip(specs, inputs, strict=True)), mode=Mode(skip_padding=skip_padding, tiles=False))

    return tf.function(outputs, input_signature=list(specs.values()), autograph=False)


def finish(servable: Servable, function: Any, folder: str) -> str:
    """Writes the tokenizer beside the model, and returns the export's summary."""
    spec = servable.spec
    write_tokenizer_files(folder, spec)
    write_tokenizer_definition(folder, spec)
    inputs, outputs = (
        (each.name for each in function.input_signature),
        function.get_concrete_function().structured_outputs,
    )
    return f"{', '.join(inputs)} -> {', '.join(outputs)}"


def as_model(runner: Callable[[Features], Features], servable: Servable) -> Callable[..., Tensors]:
    """Stands in for the model, so that the real runtime can be scored."""
    specs = input_specs(servable)

    def call(features: Tensors, *, mode: Mode) -> Tensors:
        like = tf.function(lambda rows: servable.model(rows, mode=mode), autograph=False).get_concrete_function(
            features
        )
        outputs = like.structured_outputs
        leading = features["input_ids"].shape[: 1 + features["input_ids"].shape.rank - specs["input_ids"].shape.rank]

        def run(*inputs: Any) -> list[Any]:
            flat = [values.reshape(-1, *values.shape[len(leading) :]) for values in inputs]
            found = runner(dict(zip(specs, flat, strict=True)))
            return [found[name].reshape(*inputs[0].shape[: len(leading)], *found[name].shape[1:]) for name in outputs]

        results = tf.numpy_function(run, [features[name] for name in specs], [tf.float32] * len(outputs))
        return {name: tf.ensure_shape(each, outputs[name].shape) for name, each in zip(outputs, results, strict=True)}

    return call
