"""The step itself: optimizers, replicas, accumulation, packing, precision and XLA."""

import dataclasses
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import EXPECTED, TF1, largest_difference, read_records, scores, weights

from bert_tf.model.config import Head
from bert_tf.tasks.classification.targets import Classes, Number
from bert_tf.tasks.entities import problem as entities
from bert_tf.tasks.loading import load_model
from bert_tf.tasks.pretraining import objective as masked_lm
from bert_tf.tasks.question_answering import problem as squad
from bert_tf.training.cluster import Cluster
from bert_tf.training.gradients import Execution, Gradients
from bert_tf.training.inference import Inference
from bert_tf.training.objective import Objective
from bert_tf.training.optimizers import Optimizer, learning_rate_at
from bert_tf.training.options import Hardware, Schedule
from bert_tf.training.step import Counters, Stepper
from bert_tf.weights.heads import ClassifierHead, PreTrainingHead
from bert_tf.weights.options import ModelChanges
from bert_tf.weights.sources import open_model
from bert_tf.weights.transfer import tensors_of

NO_DROPOUT = {"dropout": 0}
RECORDS = {
    n: v.astype("f4" if v.dtype.kind == "f" else "i4") for n, v in read_records(TF1 / "pretrain.tfrecord").items()
}
RECORDS["next_sentence_labels"] = RECORDS["next_sentence_labels"][:, 0]
BATCH = {name: values[:32] for name, values in RECORDS.items()}
SCHEDULE = Schedule(learning_rate=1e-3, num_train_steps=10, num_warmup_steps=0)


def build(head=None, precision="float32", changes=NO_DROPOUT):
    source = open_model(str(TF1), ModelChanges(**changes))
    keras.utils.set_random_seed(0)
    spec = dataclasses.replace(source.spec, head=head or source.spec.head)
    return load_model(spec, source, will_train=True, precision=precision)


def stepper_for(
    execution, replicas=1, precision="float32", schedule=SCHEDULE, objective=masked_lm.OBJECTIVE, **options
):
    cluster = Cluster(Hardware(num_replicas=replicas))
    with cluster.strategy.scope():
        gradients = Gradients(build(precision=precision, **options), objective, execution)
        return Stepper(cluster, gradients, Optimizer(gradients.weights, schedule), Counters(precision))


def run(stepper, batches):
    return stepper.run(stepper.cluster.distribute(batches))


def after_three_steps(*args, **options):
    stepper = stepper_for(*args, **options)
    loss = run(stepper, [BATCH] * 3).loss
    return loss, tensors_of(stepper.gradients.model)


@pytest.fixture(scope="module")
def plain():
    return after_three_steps(Execution(32))


@pytest.mark.slow
def test_optimizer_follows_the_originals_trace():
    trace = EXPECTED["train_trace"]
    schedule = Schedule(
        learning_rate=trace["learning_rate"],
        num_train_steps=trace["num_train_steps"],
        num_warmup_steps=trace["num_warmup_steps"],
    )
    assert [float(learning_rate_at(schedule, step)) for step in range(6)] == pytest.approx(trace["learning_rates"])
    stepper = stepper_for(Execution(41), schedule=schedule)
    assert [run(stepper, [RECORDS]).loss for _ in range(6)] == pytest.approx(trace["losses"], abs=1e-5)


@pytest.mark.parametrize("name", ["bert_adam", "adamw", "lamb"])
def test_optimizers_match_their_formulas(name):
    rng = np.random.default_rng(0)
    expected = {"dense.weight": rng.normal(size=(3, 4)), "LayerNorm.weight": rng.normal(size=4)}
    variables = {key: tf.Variable(value, dtype=tf.float32) for key, value in expected.items()}
    optimizer = Optimizer(
        variables, Schedule(learning_rate=0.1, num_train_steps=10, num_warmup_steps=0, optimizer=name, weight_decay=0.3)
    )
    moments = dict.fromkeys(expected, (0, 0))
    for step in range(4):
        gradients = {key: 1e-5 * rng.normal(size=value.shape) for key, value in expected.items()}  # Near epsilon.
        optimizer.apply(
            {k: tf.constant(g, tf.float32) for k, g in gradients.items()}, tf.constant(step), tf.constant(True)
        )
        for key, gradient in gradients.items():
            m, v = moments[key] = 0.9 * moments[key][0] + 0.1 * gradient, 0.999 * moments[key][1] + 0.001 * gradient**2
            if name != "bert_adam":
                m, v = m / (1 - 0.9 ** (step + 1)), v / (1 - 0.999 ** (step + 1))
            change = m / (np.sqrt(v) + 1e-6) + (0.3 * expected[key] if key == "dense.weight" else 0)
            if name == "lamb" and key == "dense.weight":
                change *= np.linalg.norm(expected[key]) / np.linalg.norm(change)
            expected[key] = expected[key] - 0.1 * (1 - step / 10) * change
    assert largest_difference(variables, expected) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("execution", "replicas"),
    [
        (Execution(16), 2),
        (Execution(8), 1),
        (Execution(32, skip_padding=False, token_budget=400), 1),  # Overflows into three micro-batches.
        (Execution(8, skip_padding=False, token_budget=224, recompute=True, compile=True), 2),
    ],
)
def test_every_way_of_running_gives_the_same_update(plain, execution, replicas):
    loss, tensors = after_three_steps(execution, replicas)
    assert loss == pytest.approx(plain[0], abs=1e-5) and largest_difference(tensors, plain[1]) < 1e-5


@pytest.mark.slow
def test_gradients_are_clipped_after_the_replicas_sum_them():
    schedule = SCHEDULE.changed(max_grad_norm=0.01)
    one, two = stepper_for(Execution(32), schedule=schedule), stepper_for(Execution(16), 2, schedule=schedule)
    for stepper in (one, two):
        run(stepper, [BATCH])
        first_moments = [slot.numpy() for name, slot in stepper.optimizer.slots.items() if name.endswith("adam_m")]
        assert float(tf.linalg.global_norm(first_moments)) == pytest.approx(0.1 * 0.01, rel=1e-4)
    assert largest_difference(tensors_of(one.gradients.model), tensors_of(two.gradients.model)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_with_replicas_accumulation_and_xla_stays_close(plain, precision):
    loss, tensors = after_three_steps(Execution(8, False, 256, compile=True), 2, precision)
    start = tensors_of(build())
    moved = [np.concatenate([(t[name] - start[name]).ravel() for name in start]) for t in (tensors, plain[1])]
    assert loss == pytest.approx(plain[0], abs=0.02) and loss != plain[0] and np.corrcoef(moved)[0, 1] > 0.95


@pytest.mark.slow
def test_a_float16_overflow_on_the_second_replica_skips_the_step_everywhere():
    def losses(batch, outputs):
        terms = masked_lm.OBJECTIVE.losses(batch, outputs)
        return terms | {"next_sentence": terms["next_sentence"] * batch["boost"]}

    stepper = stepper_for(Execution(16), 2, "float16", objective=Objective(masked_lm.OBJECTIVE.weights, losses))
    model = stepper.gradients.model
    start = tensors_of(model)
    assert not run(stepper, [BATCH | {"boost": np.repeat(np.float32([1, 1e6]), 16)}]).diverged
    assert largest_difference(tensors_of(model), start) == 0 and stepper.counters.loss_scale.numpy() == 2**14
    run(stepper, [BATCH | {"boost": np.ones(32, np.float32)}])
    assert 0 < largest_difference(tensors_of(model), start) < 0.01
    assert all(np.array_equal(*weight.values) for weight in stepper.gradients.weights.values())


@pytest.mark.slow
@pytest.mark.parametrize("compile", [False, True])
def test_dropout_differs_between_replicas_micro_batches_and_steps(compile):
    """Every row is the same example, and only one row counts. So the loss shows that row's dropout."""

    def one_row(batch):
        return {"masked_lm": batch["masked_lm_weights"] * batch["counts"][:, None], "next_sentence": batch["counts"]}

    objective = Objective(one_row, masked_lm.OBJECTIVE.losses)
    execution = Execution(1, skip_padding=not compile, compile=compile)
    stepper = stepper_for(
        execution,
        2,
        schedule=Schedule(learning_rate=0.0, num_train_steps=10, num_warmup_steps=0),
        objective=objective,
        changes={},
    )
    same = {name: values[[0] * 4] for name, values in BATCH.items()}

    def loss(step, row):
        stepper.counters.step.assign(step)
        return run(stepper, [same | {"counts": np.eye(4, dtype=np.float32)[row]}]).loss

    assert len({loss(step, row) for step in (0, 1) for row in range(4)}) == 8 and loss(1, 2) == loss(1, 2)


@pytest.mark.slow
def test_recomputation_repeats_the_same_dropout():
    kept, recomputed = (after_three_steps(Execution(32, recompute=flag), changes={})[1] for flag in (False, True))
    assert largest_difference(kept, recomputed) < 1e-5


TOKENS = {name: RECORDS[name][:8] for name in ("input_ids", "input_mask", "segment_ids")}
CLASSES = {"label_ids": np.arange(8, dtype=np.int32)[:, None] % 2}
CLASSIFY = Classes().objective
TAGS = {"label_ids": TOKENS["input_ids"] % 3, "label_mask": TOKENS["input_mask"] * (TOKENS["input_ids"] % 2)}
TASKS = {
    "pretraining": (PreTrainingHead(), masked_lm.OBJECTIVE, {n: v[:8] for n, v in RECORDS.items()}),
    "classes": (ClassifierHead(labels=("a", "b")), CLASSIFY, TOKENS | CLASSES),
    "regression": (ClassifierHead(), Number().objective, TOKENS | {"label_ids": np.float32(CLASSES["label_ids"])}),
    "choices": (Head("multiple_choice"), CLASSIFY, {n: RECORDS[n][:16].reshape(8, 2, -1) for n in TOKENS} | CLASSES),
    "spans": (
        Head("question_answering"),
        squad.Squad.objective,
        TOKENS | {"start_positions": CLASSES["label_ids"], "end_positions": CLASSES["label_ids"] + 2},
    ),
    "entities": (Head("entities", ("O", "B-X", "I-X")), entities.weighted_tags([0.3, 1.0, 1.0]), TOKENS | TAGS),
    "bilstm": (Head("entities", ("O", "B-X", "I-X"), 1, 8), entities.weighted_tags([0.3, 1.0, 1.0]), TOKENS | TAGS),
}


def assert_static(function):
    (concrete,) = function._list_all_concrete_functions()
    for operation in concrete.graph.get_operations():
        for output in operation.outputs:
            assert output.dtype != tf.string, operation.name
            assert output.dtype in (tf.variant, tf.resource) or output.shape.is_fully_defined(), operation.name


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_the_accelerator_path_compiles_once_with_static_shapes_and_matches_the_cpu_path(task):
    head, objective, batch = TASKS[task]
    budget = int(batch["input_mask"].sum()) * 2 // 3
    cpu = stepper_for(Execution(8), objective=objective, head=head)
    accelerator = stepper_for(Execution(8, False, budget, compile=True), objective=objective, head=head)
    for rows in (np.arange(8), np.arange(8) // 2):  # Two batches, of other lengths.
        batches = [{name: values[rows] for name, values in batch.items()}]
        assert run(accelerator, batches).loss == pytest.approx(run(cpu, batches).loss, abs=1e-5)
        assert largest_difference(accelerator.optimizer.slots, cpu.optimizer.slots) < 1e-6  # Averages of gradients.
    assert_static(accelerator.gradients._compute)

    examples = mock.Mock(count=7, in_order=lambda picks: ({n: v[rows] for n, v in batch.items()} for rows in picks))
    eager, compiled = (
        Inference(Cluster(Hardware(xla=xla)), cpu.gradients.model, lambda _, o: o) for xla in (False, True)
    )
    assert largest_difference(compiled(examples, 3, ""), eager(examples, 3, "")) < 1e-4
    assert_static(compiled.forward)


@pytest.mark.slow
def test_the_whole_step_compiles_as_a_tpu_would_compile_it(plain):
    stepper = stepper_for(Execution(16, False, 384))
    step = tf.function(stepper._replica_step, jit_compile=True)
    for _ in range(3):
        step(BATCH)
    assert largest_difference(tensors_of(stepper.gradients.model), plain[1]) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("place", [{}, {"tpu_zone": "zone-a", "gcp_project": "project-a"}])
def test_the_originals_tpu_flags_start_a_mock_tpu(cli, pretraining, tmp_path, place, monkeypatch):
    monkeypatch.setenv("TPU_LOAD_LIBRARY", "0")
    calls = mock.Mock()
    calls.strategy.return_value = Cluster(Hardware(num_replicas=2)).strategy
    with (
        mock.patch.object(tf.distribute.cluster_resolver, "TPUClusterResolver", calls.resolver),
        mock.patch.object(tf.config, "experimental_connect_to_cluster", calls.connect),
        mock.patch.object(tf.tpu.experimental, "initialize_tpu_system", calls.initialize),
        mock.patch.object(tf.distribute, "TPUStrategy", calls.strategy),
    ):
        cli("pretrain", **pretraining, dropout=0, do_eval=True, use_tpu=True, tpu_name="pod", num_tpu_cores=8, **place)
    assert [call[0] for call in calls.mock_calls] == ["resolver", "connect", "initialize", "strategy"]
    assert list(calls.resolver.call_args.kwargs.values()) == ["pod", *place.values()]
    if place:
        cli("pretrain", **pretraining | {"output_dir": tmp_path / "cpu"}, dropout=0, do_eval=True)
        assert largest_difference(weights(tmp_path / "run"), weights(tmp_path / "cpu")) < 1e-5
        assert scores(tmp_path / "run") == pytest.approx(scores(tmp_path / "cpu"), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["pretraining", "classes", "spans"])
def test_steps_repeat_bit_for_bit_whatever_the_threads_timing(task):
    head, objective, batch = TASKS[task]
    stepper = stepper_for(Execution(8), objective=objective, head=head, changes={})
    state = [*stepper.gradients.weights.values(), *stepper.optimizer.slots.values(), stepper.counters.step]
    start, results = [variable.numpy() for variable in state], set()
    for _ in range(20):
        for variable, value in zip(state, start, strict=True):
            variable.assign(value)
        run(stepper, [batch] * 5)
        results.add(b"".join(variable.numpy().tobytes() for variable in state))
    assert len(results) == 1
