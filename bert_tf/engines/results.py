"""Guards the output folder of a tool that writes tables or a report, but trains no model."""

import contextlib
import os
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager

from bert_tf.inference.extras import require_packages
from bert_tf.training.run_files import ledger_of
from data_prep.io import atomic, files, ownership


def results_folder(folder: str | None, names: Collection[str], inputs: Collection[object]) -> AbstractContextManager:
    """Acts as `own_folder`, and first checks that the packages for a report are installed."""
    if folder is not None:
        require_packages("A report", "review", "jinja2", "matplotlib")
    return own_folder(folder, names, inputs)


@contextlib.contextmanager
def own_folder(folder: str | None, names: Collection[str], inputs: Collection[object]) -> Iterator[None]:
    """Refuses, before any work, to write one of these files over an input, or over any file that is not ours."""
    if folder is None:
        yield
        return
    paths = [os.path.join(folder, name) for name in names]
    files.check_outputs(paths, [os.fspath(each) for each in inputs if isinstance(each, str | os.PathLike)])
    atomic.check_writable(folder)
    with ownership.using(ledger_of(folder)):
        for path in paths:
            ownership.check(path)
        yield
