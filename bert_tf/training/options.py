"""The settings of a training run. `Schedule` decides its result, and `Hardware` only how it gets there."""

from dataclasses import dataclass

STRATEGIES = ("auto", "default", "mirrored", "multi_worker", "tpu")
PRECISIONS = ("float32", "bfloat16", "float16")
OPTIMIZERS = ("bert_adam", "adamw", "lamb")


@dataclass(frozen=True)
class Schedule:
    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int
    optimizer: str = "bert_adam"
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    random_seed: int = 12345


@dataclass(frozen=True)
class Hardware:
    """None lets the device decide: XLA and packing are on for GPUs and TPUs, and off for CPUs."""

    distribution_strategy: str = "auto"
    num_replicas: int | None = None
    tpu_name: str | None = None
    tpu_zone: str | None = None
    gcp_project: str | None = None
    precision: str = "float32"
    xla: bool | None = None
    pack_sequences: bool | None = None
    recompute_activations: bool = False
    gradient_accumulation_steps: int = 1


@dataclass(frozen=True)
class Cadence:
    """How often the loop pauses. `keep_best` names an evaluation score to maximise."""

    iterations_per_loop: int = 1000
    save_checkpoints_steps: int = 1000
    keep_checkpoint_max: int = 2
    eval_steps: int | None = None
    keep_best: str | None = None
