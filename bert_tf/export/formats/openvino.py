"""Writes OpenVINO's own format from our ONNX. Its int8 is static: NNCF calibrates activation scales on examples."""

import logging
import os
import tempfile
from collections.abc import Sequence
from typing import Any

from bert_tf.export.formats import ids, onnx
from bert_tf.export.pipeline import Servable
from bert_tf.inference.options import Exporting
from bert_tf.inference.runtimes import import_openvino
from bert_tf.inference.versions import MODEL_FILES
from data_prep.io.process_state import silenced, without_python_warnings
from data_prep.text.sequences import Features


def _quantized(model: Any, samples: Sequence[Features]) -> Any:
    import nncf  # This must follow `import_openvino`, which switches off the telemetry of both.
    from rich import get_console

    logging.getLogger("nncf").setLevel(logging.ERROR)  # NNCF's own setter would also change the program's handlers.
    with silenced(), without_python_warnings(), get_console().capture():  # NNCF draws progress bars on stdout.
        return nncf.quantize(
            model, nncf.Dataset(samples), subset_size=len(samples), model_type=nncf.ModelType.TRANSFORMER
        )


def write(servable: Servable, folder: str, options: Exporting) -> str:
    openvino = import_openvino()
    function = ids.head_function(servable, skip_padding=True)
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        onnx.write_function(function, scratch, Exporting(precision=options.precision), servable.model.count_params())
        model = openvino.Core().read_model(os.path.join(scratch, MODEL_FILES["onnx"]))
        if options.quantize:
            model = _quantized(model, servable.samples)
        openvino.save_model(model, os.path.join(folder, MODEL_FILES["openvino"]), compress_to_fp16=False)
    return ids.finish(servable, function, folder)
