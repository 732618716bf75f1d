"""Reports a training's progress: as a bar, as TensorBoard scalars, and to the caller's callbacks."""

import contextlib
import os
import tempfile
import time
from typing import Self

import tensorflow as tf

from bert_tf.report.curves import Plateau
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores, summary
from data_prep.io import atomic, files
from data_prep.io.console import note, progress

_UPLOAD_SECONDS = 60


class Monitor:
    """Reports to the progress bar, TensorBoard and the caller's callbacks. Only the chief process reports."""

    def __init__(self, run: Run, first_step: int, total_steps: int, plateau: Plateau | None = None) -> None:
        self.run, self.total_steps = run, total_steps
        self._plateau_note = f" ({plateau.name}: {plateau.loss:.2f})" if plateau else ""
        self.bar = progress(run.label, total_steps, "step", initial=first_step, disable=not run.cluster.is_chief)
        self._folder = run.path("tensorboard")
        self._uploaded_at = time.monotonic()
        # TensorFlow cannot write events to every remote store, so it writes them locally and they are uploaded.
        self._staged = tempfile.TemporaryDirectory(prefix="bert-tf-") if files.is_remote(run.folder) else None
        local = self._staged.name if self._staged else self._folder
        kinds = ("train", "eval") if run.writes_reports else ()
        self.writers = {kind: tf.summary.create_file_writer(os.path.join(local, kind)) for kind in kinds}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()
        for writer in self.writers.values():
            writer.close()
        if self._staged:
            self._upload(self._staged.name)
            self._staged.cleanup()

    def _upload(self, staged: str) -> None:
        # A failed upload must not end a run. If the store is down, saving the next checkpoint reports that.
        with contextlib.suppress(OSError):
            atomic.copy_files(staged, self._folder, files.names_under(staged))
        self._uploaded_at = time.monotonic()

    def trained(self, step: int, loss: float, tokens_per_second: float, learning_rate: float) -> None:
        self.bar.set_postfix_str(
            f"loss {loss:.4f}{self._plateau_note}, {tokens_per_second:,.0f} tokens/s", refresh=False
        )
        self.bar.update(step - self.bar.n)
        self._write(
            "train", step, {"loss": loss, "tokens_per_second": tokens_per_second, "learning_rate": learning_rate}
        )

    def evaluated(self, step: int, scores: Scores) -> None:
        if self.run.cluster.is_chief and not self.run.is_fold:
            note(f"Step {step:,}: {summary(scores)}")
        self._write("eval", step, scores)

    def _write(self, kind: str, step: int, scores: Scores) -> None:
        report = {"kind": kind, "step": step, "total_steps": self.total_steps, **scores}
        if self.run.part:
            report["run"] = self.run.part
        if self.run.cluster.is_chief:
            for callback in self.run.callbacks:
                callback(dict(report))
        if writer := self.writers.get(kind):
            with writer.as_default(step):
                for name, value in scores.items():
                    tf.summary.scalar(name, value)
            writer.flush()
            if self._staged and time.monotonic() - self._uploaded_at > _UPLOAD_SECONDS:
                self._upload(self._staged.name)
