"""Writes a versioned SavedModel for TF Serving."""

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Sequence

import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from bert_tf.serving import signatures
from bert_tf.serving.signatures import TEXT_SIGNATURE, TOKENS_SIGNATURE, ServingOptions, Signature
from bert_tf.weights.stored import StoredModel
from bert_tf.weights.transfer import load_model
from data_prep import files
from data_prep.console import InputError, note

FORMAT_VERSION = 1
DESCRIPTION = "assets.extra/bert_tf.json"
_WARM_UP = "assets.extra/tf_serving_warmup_requests"
_BUILDERS = {TEXT_SIGNATURE: signatures.text_signature, TOKENS_SIGNATURE: signatures.tokens_signature}


def versions_in(export_dir: str) -> list[int]:
    return sorted(int(name) for name in files.names_in(export_dir) if name.isdecimal())


def check_export_dir(export_dir: str) -> None:
    others = [name for name in files.names_in(export_dir) if not (name.isdecimal() or name.startswith("."))]
    if others or files.is_file(export_dir):
        raise InputError(f"--export_dir: {export_dir} must hold only version folders. Choose a folder of its own.")


def _write_warm_up(path: str, built: dict[str, Signature]) -> None:
    """TF Serving replays these when it loads the model, so the first real request is not the slow one."""
    with tf.io.TFRecordWriter(path) as writer:
        for name, signature in built.items():
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = name
            for key, values in signature.example.items():
                log.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(tf.constant(values)))
            writer.write(log.SerializeToString(deterministic=True))


def export(
    source: StoredModel,
    export_dir: str,
    options: ServingOptions,
    names: Sequence[str] = tuple(_BUILDERS),
    quiet: bool = False,
) -> str:
    """Adds the next version to `export_dir`, and returns its folder."""
    check_export_dir(export_dir)
    if not names or set(names) - set(_BUILDERS):
        raise InputError(f"--signatures takes {TEXT_SIGNATURE}, {TOKENS_SIGNATURE}, or both with a comma between.")
    spec = signatures.serving_spec(source, options)
    model = load_model(spec, source, will_train=False, quiet=quiet)
    built = {name: _BUILDERS[name](spec, model) for name in names}
    module = tf.Module()
    module.weights = [weight.value for weight in model.weights]
    description = {"format_version": FORMAT_VERSION, "task": spec.head.task, "labels": spec.head.labels}

    folder = os.path.join(export_dir, str(max(versions_in(export_dir), default=0) + 1))
    with tempfile.TemporaryDirectory() as scratch, files.atomic_folder(folder) as partial:
        local = scratch if files.is_remote(partial) else partial
        tf.saved_model.save(module, local, {name: signature.function for name, signature in built.items()})
        files.write_json(os.path.join(local, DESCRIPTION), description | dataclasses.asdict(spec.text))
        _write_warm_up(os.path.join(local, _WARM_UP), built)
        for path in files.expand(scratch, "") if local == scratch else ():
            with open(path, "rb") as original, files.atomic_file(partial + path.removeprefix(scratch)) as copy:
                shutil.copyfileobj(original, copy)
    shapes = "; ".join(
        f"{name}({', '.join(signature.example)}) -> {', '.join(signature.function.structured_outputs)}"
        for name, signature in built.items()
    )
    note(f"Exported {folder}: {shapes}.")
    return folder
