"""The options of exporting."""

from data_prep.datasets.fields import Selection
from data_prep.io.console import InputError
from data_prep.io.sources import Reading
from data_prep.options import Accepts, Data, data, text

TEXT_SIGNATURE, TOKENS_SIGNATURE = "serving_default", "tokens"


class Exporting(Reading, Selection):
    """Export"""

    signatures: str = text(f"{TEXT_SIGNATURE},{TOKENS_SIGNATURE}", "tokens alone needs only TensorFlow's core ops.")
    format: str = text(
        "saved_model", "The first takes raw text, and the others ids.", ["saved_model", "onnx", "litert"]
    )
    quantize: str | None = text(None, "A quarter of the size, and faster on CPUs.", ["int8"])
    eval_file: Accepts[Data] = data("Examples on which to score and time the export, beside the float model.")

    @property
    def signature_names(self) -> list[str]:
        return [name.strip() for name in self.signatures.split(",")]

    def check(self) -> None:
        super().check()
        if set(self.signature_names) - {TEXT_SIGNATURE, TOKENS_SIGNATURE}:
            raise InputError(f"`signatures` takes {TEXT_SIGNATURE}, {TOKENS_SIGNATURE}, or both with a comma between.")
        if self.given("signatures") and self.format != "saved_model":
            raise InputError(f"`signatures` is for a SavedModel, not for `format={self.format}`.")
