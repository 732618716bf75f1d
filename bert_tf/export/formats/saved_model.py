"""Writes a SavedModel for TF Serving, which takes raw text."""

import os

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from bert_tf.export import batching, signatures
from bert_tf.export.pipeline import Servable
from bert_tf.export.signatures import Signature
from bert_tf.inference.options import TEXT_SIGNATURE, TOKENS_SIGNATURE, Exporting
from bert_tf.inference.versions import EXTRA
from bert_tf.weights.tokenizer_files import write_tokenizer_files
from data_prep.io import atomic
from data_prep.io.process_state import silenced

_WARM_UP = "assets.extra/tf_serving_warmup_requests"
_BUILDERS = {TEXT_SIGNATURE: signatures.text_signature, TOKENS_SIGNATURE: signatures.tokens_signature}


def _write_warm_up(path: str, built: dict[str, Signature]) -> None:
    """Writes requests that TF Serving replays when it loads the model, so that the first real one is not slow."""
    with tf.io.TFRecordWriter(path) as writer:
        for name, signature in built.items():
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = name
            for key, values in signature.example.items():
                log.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(tf.constant(values)))
            writer.write(log.SerializeToString(deterministic=True))


def _can_be_batched(servable: Servable, built: dict[str, Signature]) -> bool:
    """Batching needs outputs of a fixed width, and a vocabulary to tell the server's padding from tokens."""
    outputs = [output for signature in built.values() for output in signature.function.structured_outputs.values()]
    return servable.spec.vocab is not None and all(output.shape[1:].is_fully_defined() for output in outputs)


def write(servable: Servable, folder: str, options: Exporting) -> str:
    built = {name: _BUILDERS[name](servable) for name in options.signature_names}
    module = tf.Module()
    used = {variable.ref(): variable for each in built.values() for variable in each.function.variables}
    module.weights = list(used.values())
    with silenced():
        tf.saved_model.save(module, folder, {name: signature.function for name, signature in built.items()})
    if _can_be_batched(servable, built):
        atomic.write_text(os.path.join(folder, batching.PARAMETERS_FILE), batching.PARAMETERS)
    if TOKENS_SIGNATURE in built and servable.spec.vocab:
        # With these files Python can tokenize by itself, free of the graph's limits.
        write_tokenizer_files(os.path.join(folder, EXTRA), servable.spec)
    path = os.path.join(folder, _WARM_UP)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    _write_warm_up(path, built)
    return "; ".join(
        f"{name}({', '.join(signature.example)}) -> {', '.join(signature.function.structured_outputs)}"
        for name, signature in built.items()
    )
