"""The host's loop: it hands the device a few seconds of steps, then reports, evaluates, saves or stops."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bert_tf.model.heads import TaskModel
from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.report.curves import Plateau
from bert_tf.training.batches import Examples
from bert_tf.training.checkpoints import Checkpoints, NotFinite, State, is_finite
from bert_tf.training.cluster import Cluster
from bert_tf.training.feed import Feed
from bert_tf.training.gradients import Execution, Gradients, choose_token_budget
from bert_tf.training.objective import Objective
from bert_tf.training.optimizers import Optimizer
from bert_tf.training.options import Cadence, Schedule
from bert_tf.training.reports import Monitor
from bert_tf.training.run import Run
from bert_tf.training.scores import Scores, signed_score
from bert_tf.training.step import Counters, Stepper
from bert_tf.training.used_rows import UsedRows, used_rows
from bert_tf.weights.heads import PreTrainingHead
from bert_tf.weights.stored import ModelSpec
from bert_tf.weights.transfer import tensors_of
from data_prep.io.console import InputError, Interrupted, Terminated, note, warn

_LOOP_SECONDS = 4.0
_MAX_CURVE_POINTS = 2000
_BUDGET_SAMPLE = 2048
_EXPLOSION_FACTOR = 3
# A loss is stuck if it is within this share of the plateau, after this many steps and half of the run.
_PLATEAU_MARGIN, _PLATEAU_STEPS = 0.1, 500


@dataclass(frozen=True)
class Phase:
    """A range of steps on one set of records. The paper's recipe has two: length 128, then 512."""

    examples: Examples
    batch_size: int
    steps: range


@dataclass(frozen=True)
class Plan:
    """`evaluate` runs every `eval_steps`. With `keep_best`, the step with the best `headline` score is the result."""

    objective: Objective
    phases: list[Phase]
    schedule: Schedule
    cadence: Cadence
    evaluate: Callable[[], Scores] | None = None
    eval_steps: int = 1
    headline: str = "loss"
    keep_best: bool = False
    plateau: Plateau | None = None
    rate_factor: Callable[[str], float] | None = None
    starts_fitted: bool = False  # A fitted head starts with a loss near 0, so a rising loss is no fault.


class Diverged(InputError):
    pass


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C, so that the loop can save first. A second Ctrl-C stops at once."""
    received: list[int] = []

    def defer(number: int, _: object) -> None:
        if number == signal.SIGINT and received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if signal.SIGTERM in received and callable(previous[signal.SIGTERM]):
            signal.raise_signal(signal.SIGTERM)  # The calling program's own handler must run too.


def plan_execution(cluster: Cluster, phase: Phase, seed: int) -> Execution:
    hardware = cluster.hardware
    size = phase.batch_size // cluster.replicas // hardware.gradient_accumulation_steps
    budget = None
    if cluster.packs:  # The sample is the same in every process and after every restart, and so is the budget.
        batch_size = min(phase.batch_size, 32)
        steps = range(math.ceil(min(_BUDGET_SAMPLE, phase.examples.count) / batch_size))
        sample = [batch["input_mask"] for batch in phase.examples.shuffled(steps, batch_size, range(batch_size), seed)]
        masks = np.concatenate(sample).reshape(-1, sample[0][0].size)
        budget = choose_token_budget(masks.sum(axis=1), size, masks.shape[1])
    return Execution(size, not cluster.xla, budget, hardware.recompute_activations, cluster.compiles)


def add_to_curve(state: State, loss: float, total_steps: int) -> None:
    """Keeps one point in each of `_MAX_CURVE_POINTS` equal parts of the run."""
    newest = state.losses[-1][0] * _MAX_CURVE_POINTS // total_steps if state.losses else None
    if state.step * _MAX_CURVE_POINTS // total_steps != newest:
        state.losses.append((state.step, loss))


def _rows_to_train(model: TaskModel, plan: Plan) -> UsedRows:
    """Returns the embedding rows to update, or {} for whole tables.

    A masked-LM head has a gradient for every word, and LAMB needs the norm of the whole table.
    """
    needs_all = isinstance(model.head, PreTrainingHead) or plan.schedule.optimizer == "lamb" or len(plan.phases) > 1
    return {} if needs_all or WORD_EMBEDDINGS not in model.trained_tensors() else used_rows(plan.phases[0].examples)


class Trainer:
    def __init__(self, run: Run, spec: ModelSpec, model: TaskModel, plan: Plan) -> None:
        self._run = run
        self.folder = run.folder
        self.cluster = run.cluster
        self.model = model
        self.plan = plan
        rows = _rows_to_train(model, plan)
        with run.cluster.strategy.scope():
            self.optimizer = Optimizer(model.trained_tensors(), plan.schedule, plan.rate_factor, rows)
            self.counters = Counters(run.cluster.hardware.precision)
        self.checkpoints = Checkpoints(run.folder, spec, model, self.optimizer)
        self.state = State()
        self.first_step = self._saved_step = 0
        self.tokens_per_second, self._has_warned = 0.0, False
        # Only the newest stepper is kept, since a traced step holds much memory.
        self._steppers: dict[Execution, Stepper] = {}

    def start_over(self, run: Run, plan: Plan) -> None:
        """Resets the trainer for a plan that differs only in its steps, its evaluation and its subset of examples."""
        self._run = run
        self.folder = run.folder
        self.plan = plan
        self.state = State()
        self.checkpoints.run_folder = run.folder
        self.optimizer.reset(plan.schedule.num_train_steps)
        self.counters.reset()

    def run(self) -> State:
        """Trains to the last step, from the newest checkpoint if there is one."""
        self._resume()
        total = self.plan.schedule.num_train_steps
        with (
            Monitor(self._run, self.state.step, total, self.plan.plateau) as monitor,
            _deferred_signals() as signals,
        ):
            for phase in self.plan.phases:
                if self.state.step in phase.steps:
                    self._run_phase(phase, monitor, signals)
            self._stop_for(self._agreed_signal(signals))  # A signal may have come during the last pause.
        if self.state.best_step not in (None, total):
            self.checkpoints.restore_weights(self.state.best_step or 0)
        return self.state

    def _resume(self) -> None:
        cluster, counters = self.cluster, self.counters
        if cluster.is_chief:  # The chief clears damaged checkpoints away before the other workers look.
            self.state = self.checkpoints.newest_intact(tidy=True) or self.state
        cluster.barrier()
        if not cluster.is_chief:
            self.state = self.checkpoints.newest_intact(tidy=False) or self.state
        state = self.state
        if len(set(cluster.gather(state.step))) > 1:
            raise InputError(f"The workers see different checkpoints in {self.folder}. All must share that folder.")
        if state.step:
            note(f"Resuming from step {state.step:,} of {self.plan.schedule.num_train_steps:,}.")
            self.checkpoints.restore(state.step)
            counters.step.assign(state.step)
            if counters.scales_loss and state.loss_scale:
                counters.loss_scale.assign(state.loss_scale)
                counters.steps_since_overflow.assign(state.steps_since_overflow)
        self.first_step = self._saved_step = state.step

    def _stepper(self, execution: Execution) -> Stepper:
        if execution not in self._steppers:
            gradients = Gradients(self.model, self.plan.objective, execution, self.optimizer.rows)
            with self.cluster.strategy.scope():
                self._steppers = {execution: Stepper(self.cluster, gradients, self.optimizer, self.counters)}
        return self._steppers[execution]

    def _run_phase(self, phase: Phase, monitor: Monitor, signals: list[int]) -> None:
        cluster = self.cluster
        state = self.state
        schedule = self.plan.schedule
        stepper = self._stepper(plan_execution(cluster, phase, schedule.random_seed))
        remaining = range(state.step - phase.steps.start, len(phase.steps))
        batches = phase.examples.shuffled(
            remaining, phase.batch_size, cluster.local_rows(phase.batch_size), schedule.random_seed
        )
        steps_per_call = 1
        with Feed(cluster, batches) as feed:
            feed.prefetch(steps_per_call)
            while state.step < phase.steps.stop:
                started = time.perf_counter()
                transfer = feed.take()
                feed.prefetch(self._steps_to_pause(state.step + transfer.steps, phase, steps_per_call))
                totals = stepper.run(transfer)
                # All processes must agree on the next pause, and on stopping.
                seconds = float(cluster.gather(time.perf_counter() - started).max())
                stop_signal = self._agreed_signal(signals)
                # The count grows slowly, so that reading the next steps never takes longer than running these.
                wanted = min(int(transfer.steps * _LOOP_SECONDS / seconds), schedule.num_train_steps // 25)
                steps_per_call = max(1, min(wanted, steps_per_call + 1 + steps_per_call // 8))
                if totals.diverged:
                    raise self._divergence(state.step + transfer.steps)
                state.step += transfer.steps
                add_to_curve(state, totals.loss, schedule.num_train_steps)
                self._warn_of_bad_loss(totals.loss)
                rate = float(self.optimizer.rate_at(state.step - 1))
                self.tokens_per_second = totals.tokens / seconds
                monitor.trained(state.step, totals.loss, self.tokens_per_second, rate)
                self._pause(monitor, stop_signal)

    def _warn_of_bad_loss(self, loss: float) -> None:
        """Warns once of a loss that explodes, or that stays on the plateau."""
        first = self.state.losses[0][1]
        step = self.state.step
        plateau = self.plan.plateau
        if self._has_warned or not self.cluster.is_chief:
            return
        is_late = step >= max(_PLATEAU_STEPS, self.plan.schedule.num_train_steps // 2)
        if loss > _EXPLOSION_FACTOR * (first + 1) and not self.plan.starts_fitted:
            warn(f"The loss has grown from {first:.3g} to {loss:.3g} by step {step:,}. Try a lower `learning_rate`.")
            self._has_warned = True
        elif plateau and is_late and loss > (1 - _PLATEAU_MARGIN) * plateau.loss:
            warn(
                f"At step {step:,} the loss is {loss:.2f}, and {plateau.name} give {plateau.loss:.2f}. {plateau.remedy}"
            )
            self._has_warned = True

    def _steps_to_pause(self, step: int, phase: Phase, steps_per_call: int) -> int:
        cadence = self.plan.cadence
        periods = [cadence.save_checkpoints_steps, self.plan.eval_steps if self.plan.evaluate else None]
        pauses = [period - step % period for period in periods if period]
        return min(steps_per_call, cadence.iterations_per_loop, phase.steps.stop - step, *pauses)

    def _pause(self, monitor: Monitor, stop_signal: int) -> None:
        """Evaluates, saves and stops, where each is due."""
        step, cadence = self.state.step, self.plan.cadence
        last = step == self.plan.schedule.num_train_steps
        if self.plan.evaluate and (last or step % self.plan.eval_steps == 0):
            self._evaluate(monitor)
        is_due = (last and not self._run.is_fold) or stop_signal or step % cadence.save_checkpoints_steps == 0
        if self.state.best_step == step or (is_due and not self._run.is_temporary):
            self._save()
        elif last and not is_finite(tensors_of(self.model)):
            raise self._divergence(step)
        self._stop_for(stop_signal)

    def _agreed_signal(self, signals: list[int]) -> int:
        return int(self.cluster.gather(max(signals, default=0)).max())

    def _stop_for(self, stop_signal: int) -> None:
        if not stop_signal:
            return
        message = f"Stopped, and saved step {self.state.step:,}. Run the same command to continue."
        if self._run.is_temporary:
            message = f"Stopped at step {self.state.step:,}. Nothing was saved, since the run has no output_dir."
        elif self._saved_step != self.state.step:
            self._save()
        raise Interrupted(message) if stop_signal == signal.SIGINT else Terminated(message)

    def _evaluate(self, monitor: Monitor) -> None:
        assert self.plan.evaluate
        state = self.state
        scores = self.plan.evaluate()
        monitor.evaluated(state.step, scores)
        name = self.plan.headline
        if self.plan.keep_best and all(
            signed_score(scores, name) > signed_score(old, name) for _, old in state.evaluations
        ):
            state.best_step = state.step
        state.evaluations.append((state.step, scores))

    def _save(self) -> None:
        state, counters = self.state, self.counters
        if counters.scales_loss:
            state.loss_scale = float(counters.loss_scale.numpy())
            state.steps_since_overflow = int(counters.steps_since_overflow.numpy())
        if self.cluster.is_chief:
            try:
                self.checkpoints.save(state, self.plan.cadence.keep_checkpoint_max)
            except NotFinite:
                raise self._divergence(state.step) from None
            except OSError as error:
                raise InputError(
                    f"Cannot save step {state.step:,} in {self.folder}: {error.strerror}. {self._what_is_saved()} "
                    "Fix that, and run the same command again."
                ) from None
        self.cluster.barrier()
        self._saved_step = state.step

    def _divergence(self, step: int) -> Diverged:
        return Diverged(
            f"Training diverged by step {step:,}: the loss or its gradients became NaN or infinite. "
            f"{self._what_is_saved()} Try a lower `learning_rate`."
        )

    def _what_is_saved(self) -> str:
        if self._saved_step and not self._run.is_temporary:
            return f"The checkpoint of step {self._saved_step:,} is intact."
        return "Nothing was saved."
