"""Lazy imports, of libraries that may be absent or are slow to load. Each is imported on first use."""

import importlib
from typing import Any


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


tf: Any = _LazyModule("tensorflow")
ops: Any = _LazyModule("keras.ops")
apsw: Any = _LazyModule("apsw")
faiss: Any = _LazyModule("faiss")
pytrec_eval: Any = _LazyModule("pytrec_eval")
distribute_utils: Any = _LazyModule("official.common.distribute_utils")  # It imports all of Keras 2.
