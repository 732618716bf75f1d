"""The options of exporting."""

from data_prep.datasets.fields import Selection
from data_prep.io.console import InputError
from data_prep.io.sources import Reading
from data_prep.options import Accepts, Data, Options, data, text

TEXT_SIGNATURE, TOKENS_SIGNATURE = "serving_default", "tokens"


class Exporting(Reading, Selection):
    """Export"""

    signatures: str = text(f"{TEXT_SIGNATURE},{TOKENS_SIGNATURE}", "tokens alone needs only TensorFlow's core ops.")
    format: str = text(
        "saved_model",
        "For TF Serving, ONNX runtimes, Hugging Face's ONNX tools, or LiteRT.",
        ["saved_model", "onnx", "onnx_hf", "litert"],
    )
    quantize: str | None = text(None, "A quarter of the size, and faster on CPUs.", ["int8"])
    precision: str = text(
        "float32",
        "Half the size. bfloat16 is faster on CPUs that have it, and float16 on GPUs.",
        ["float32", "bfloat16", "float16"],
    )
    eval_file: Accepts[Data] = data("Examples on which to score and time the export, beside the float model.")

    @property
    def signature_names(self) -> list[str]:
        return [name.strip() for name in self.signatures.split(",")]

    def check(self) -> None:
        super().check()
        if set(self.signature_names) - {TEXT_SIGNATURE, TOKENS_SIGNATURE}:
            raise InputError(f"`signatures` takes {TEXT_SIGNATURE}, {TOKENS_SIGNATURE}, or both with a comma between.")
        if self.quantize and self.precision != "float32":
            raise InputError("`quantize` contradicts `precision`. Use one of the two.")
        if (self.format, self.precision) == ("litert", "bfloat16"):
            raise InputError("LiteRT has no bfloat16. Use `precision=float16`, or another `format`.")
        if self.given("signatures") and self.format != "saved_model":
            raise InputError(f"`signatures` is for a SavedModel, not for `format={self.format}`.")


class Running(Options):
    """Exports for ONNX and LiteRT"""

    runtime: str | None = text(
        None,
        "What runs an ONNX export. Default: OpenVINO for one in bfloat16, if it is installed.",
        ["onnxruntime", "openvino"],
    )
    problem_type: str | None = text(
        None,
        "What a classifier's outputs are, for such an export of format version 2, which does not say.",
        ["single_label_classification", "multi_label_classification", "regression"],
    )
