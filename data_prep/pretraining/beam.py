"""Runs the record jobs on Apache Beam: one pipeline for each stage, one element for each job."""

import contextlib
import importlib
from collections.abc import Iterable, Iterator
from operator import methodcaller

from data_prep.io.console import InputError, note
from data_prep.io.workers import usable_cores
from data_prep.pretraining.jobs import Job
from data_prep.pretraining.pipeline import Runner

# Beam's default runner downloads a binary before it starts. This one runs offline.
_LOCAL_RUNNER = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"


def _has_dataflow_client() -> bool:
    try:
        importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
    except ImportError:
        return False
    return True


@contextlib.contextmanager
def beam_runner(arguments: list[str], num_workers: int | None) -> Iterator[Runner]:
    """Yields a Beam runner. `arguments` are Beam's own options, and unless they name a runner, jobs run locally."""
    try:
        import apache_beam as beam
        from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
    except ImportError:
        raise InputError('`use_beam` needs Apache Beam. In the bert-tf checkout, run: pip install ".[beam]"') from None

    runner = PipelineOptions(arguments).view_as(StandardOptions).runner
    if "dataflow" in str(runner).lower() and not _has_dataflow_client():
        raise InputError(
            'Dataflow needs Beam\'s Google Cloud parts. In the bert-tf checkout, run: pip install ".[gcp]"'
        )
    local: dict[str, object] = {"runner": _LOCAL_RUNNER}
    defaults = {"direct_running_mode": "multi_processing", "direct_num_workers": num_workers or usable_cores()}
    local |= {name: value for name, value in defaults.items() if not any(name in word for word in arguments)}
    overrides = local if runner in (None, "FnApiRunner") else {}

    def run(label: str, stage: Iterable[Job]) -> None:
        waiting = [job for job in stage if not job.finished]
        if waiting:
            note(f"{label}: {len(waiting):,} jobs on Beam")
            with beam.Pipeline(options=PipelineOptions(arguments, **overrides)) as pipeline:
                _ = pipeline | beam.Create(waiting) | label >> beam.Map(methodcaller("run"))

    yield run
