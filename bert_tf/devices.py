"""Sets the environment that accelerators need before TensorFlow loads, and checks the devices afterwards."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

from data_prep.io.console import InputError, warn

_PLUGIN_PATH = "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"
_IMAGE_LIBTPU = Path("/lib/libtpu.so")  # Google's TPU VM images keep the library here.


def has_nvidia_driver() -> bool:
    return os.path.exists("/proc/driver/nvidia/version") or shutil.which("nvidia-smi") is not None


def unusable_gpu() -> str | None:
    """Returns a message if this machine has a GPU that TensorFlow cannot see, unless the user has hidden it."""
    import tensorflow as tf

    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hidden or tf.config.list_physical_devices("GPU") or not has_nvidia_driver():
        return None
    return (
        "This machine has an NVIDIA driver, but TensorFlow sees no GPU, so all work runs on the CPU. In the bert-tf "
        'checkout, run `make install GPU=1` or `pip install ".[gpu]"`. TF_CPP_MIN_LOG_LEVEL=0 shows what is missing.'
    )


def warn_of_unusable_gpu() -> None:
    if fault := unusable_gpu():
        warn(fault)


def tpu_address(tpu_name: str | None) -> str:
    return tpu_name or os.environ.get("TPU_NAME") or "local"


def _libtpu() -> str | None:
    package = importlib.util.find_spec("libtpu")
    candidates = [Path(package.origin).with_name("libtpu.so")] if package and package.origin else []
    return next((str(path) for path in [*candidates, _IMAGE_LIBTPU] if path.is_file()), None)


def prepare_tpu(tpu_name: str | None) -> None:
    """Sets the environment variables that Google's own configuration sets, unless the user has set them.

    One host drives its chips through the libtpu plug-in. A pod's chips belong to its workers, so the launcher must
    not load the library.
    """
    if tpu_address(tpu_name) == "local":
        wanted = {"NEXT_PLUGGABLE_DEVICE_USE_C_API": "true", _PLUGIN_PATH: os.environ.get(_PLUGIN_PATH) or _libtpu()}
    else:
        wanted = {"TPU_LOAD_LIBRARY": "0"}
    missing = {name: value for name, value in wanted.items() if name not in os.environ}
    if missing and "tensorflow" in sys.modules:
        warn(f"A TPU needs {' and '.join(missing)} set before TensorFlow is imported. See docs/hardware.md.")
        return
    for name, value in missing.items():
        if value is None:
            raise InputError(
                "Cannot start the TPU: libtpu is not installed. See docs/hardware.md for the set-up, "
                f"or set {_PLUGIN_PATH} to your libtpu.so."
            )
        os.environ[name] = value
