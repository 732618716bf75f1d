"""The options for writing an export, and for running one."""

from data_prep.datasets.fields import Selection
from data_prep.io.console import InputError
from data_prep.io.sources import Reading
from data_prep.options import Accepts, Data, Options, data, like, number, switch, text

TEXT_SIGNATURE = "serving_default"
TOKENS_SIGNATURE = "tokens"
MAX_WINDOWED_CHARS = 100_000  # The longest text that a serving graph reads in full.


class Running(Options):
    """Exports for ONNX and LiteRT"""

    runtime: str | None = text(
        None,
        "What runs an ONNX export. Default: the one that it was exported for.",
        ["onnxruntime", "openvino"],
    )
    problem_type: str | None = text(
        None,
        "What a classifier's outputs are. Only an export of format version 2 needs it, since that does not say.",
        ["single_label_classification", "multi_label_classification", "regression"],
    )


class Exporting(Reading, Selection):
    """Export"""

    signatures: str = text(
        f"{TEXT_SIGNATURE},{TOKENS_SIGNATURE}",
        "A SavedModel's signatures. With tokens alone, it needs only TensorFlow's core ops.",
    )
    format: str = text(
        "saved_model",
        "For TF Serving, ONNX runtimes, Hugging Face's ONNX tools, OpenVINO, or LiteRT.",
        ["saved_model", "onnx", "onnx_hf", "openvino", "litert"],
    )
    quantize: str | None = text(
        None, "Quantize the weights, for a quarter of the size and more speed on CPUs.", ["int8"]
    )
    precision: str = text(
        "float32",
        "16-bit weights halve the size. bfloat16 is faster on CPUs that have it, and float16 on GPUs.",
        ["float32", "bfloat16", "float16"],
    )
    eval_file: Accepts[Data] = data("Examples on which to score and time the export, beside the float model.")
    runtime: str | None = like(
        Running.runtime, help="What will run an ONNX export. Default: ONNX Runtime, or OpenVINO for bfloat16."
    )
    fastest: bool = switch(
        False, "Try every format, runtime and precision that this machine has on `eval_file`, and keep the fastest."
    )
    max_loss: float | None = number(
        None, "How far `fastest` may lower the score. Default: one point, so 0.01, or 1 for a score in percent."
    )

    @property
    def calibrates(self) -> bool:
        """Whether the export is static int8, whose scales are calibrated on examples."""
        return self.format == "openvino" and bool(self.quantize)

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
        if self.given("signatures") and self.fastest:
            raise InputError("`fastest` chooses the format, so it takes no `signatures`.")
        if self.given("signatures") and self.format != "saved_model":
            raise InputError(f"`signatures` is for a SavedModel, not for `format={self.format}`.")
        if self.runtime and not (self.format.startswith("onnx") or (self.fastest and not self.given("format"))):
            raise InputError(f"`runtime` is for `format=onnx`, not for `format={self.format}`.")
        if self.eval_file is None and (self.fastest or self.calibrates):
            needs = "`fastest`" if self.fastest else "int8 for OpenVINO"
            raise InputError(f"{needs} needs labelled examples. Pass `eval_file`.")
        if self.max_loss is not None and not self.fastest:
            raise InputError("`max_loss` needs `fastest`.")
