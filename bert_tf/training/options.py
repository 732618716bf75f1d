"""The options of any training. `Schedule` decides its result, and `Hardware` only how that is computed."""

from collections.abc import Callable
from typing import Any, TypeAlias

from data_prep.io.console import InputError
from data_prep.options import Options, Seeded, count, number, switch, text

ProgressReport: TypeAlias = dict[str, Any]
Callback: TypeAlias = Callable[[ProgressReport], object]


class Updates(Seeded):
    """Training"""

    train_batch_size: int = count(32, "Examples in one update, over all replicas and accumulation steps.")
    learning_rate: float = number(5e-5, "The peak rate.")
    optimizer: str = text(
        "bert_adam", "bert_adam is the original's, with no bias correction.", ("bert_adam", "adamw", "lamb")
    )
    weight_decay: float = number(0.01, "Decoupled decay, for all weights but biases and LayerNorm.")
    max_grad_norm: float = number(1.0, "Gradients are clipped to this global norm.", low=1e-9)


class Schedule(Updates):
    """Training"""

    num_train_steps: int = count(100000, "Updates in all.")
    num_warmup_steps: int = count(
        10000, "Updates over which the rate rises. Unless given, at most a tenth of them.", low=0
    )


class Cadence(Options):
    """Checkpoints"""

    save_checkpoints_steps: int = count(1000, "Steps between checkpoints.")
    keep_checkpoint_max: int = count(2, "Checkpoints to keep.")
    iterations_per_loop: int = count(1000, "The most steps in one call to the device.")


class Devices(Options):
    """Hardware"""

    distribution_strategy: str = text(
        "auto",
        "auto uses TF_CONFIG if it is set, else all local GPUs.",
        ("auto", "default", "mirrored", "multi_worker", "tpu"),
    )
    num_replicas: int | None = count(None, "Local replicas: that many GPUs, or with none, that many CPU devices.")
    precision: str = text(
        "float32", "What the layers compute in. Weights stay float32.", ("float32", "bfloat16", "float16")
    )
    xla: bool | None = switch(None, "Compile with XLA, on fixed shapes. Default: on for GPUs and TPUs.")
    use_tpu: bool = switch(False, "The same as `distribution_strategy=tpu`.")
    tpu_name: str | None = text(None, "The TPU's name or grpc:// address. Default: $TPU_NAME, or this TPU VM's own.")
    tpu_zone: str | None = text(None, "The TPU's zone.")
    gcp_project: str | None = text(None, "The TPU's project.")
    master: str | None = text(None, "The TPU's address, if `tpu_name` is not given.")
    num_tpu_cores: int = count(8, "Accepted as in the original. All of the TPU's cores are used.")

    @property
    def on_tpu(self) -> bool:
        return self.use_tpu or self.distribution_strategy == "tpu"

    def check(self) -> None:
        super().check()
        if self.use_tpu and self.distribution_strategy not in ("auto", "tpu"):
            raise InputError(
                f"`use_tpu` contradicts `distribution_strategy={self.distribution_strategy}`. Use one of the two."
            )
        if self.on_tpu and self.precision == "float16":
            raise InputError("TPUs have no float16. Use `precision=bfloat16`.")
        if self.on_tpu and self.xla is False:
            raise InputError("TPUs always compile with XLA. Leave out `xla=false`.")
        strategy = "tpu" if self.on_tpu else self.distribution_strategy
        if strategy not in ("auto", "mirrored") and self.num_replicas:
            raise InputError(f"`num_replicas` applies only to `distribution_strategy=mirrored`, not to {strategy}.")


class Hardware(Devices):
    """Hardware"""

    gradient_accumulation_steps: int = count(1, "Splits each batch into this many parts, to save memory.")
    pack_sequences: bool | None = switch(None, "Pack each batch's real tokens into a fixed budget. Default: as `xla`.")
    recompute_activations: bool = switch(False, "Recompute each layer in the backward pass, to save memory.")
