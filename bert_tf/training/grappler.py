"""Settings of Grappler, TensorFlow's graph optimizer, for the functions that this thread calls."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.python.eager import context


@contextlib.contextmanager
def repeatable_sums(only_fuses: bool = False) -> Iterator[None]:
    """Turns off Grappler's arithmetic pass. With `only_fuses`, Grappler only folds constants and fuses ops, once.

    The arithmetic pass merges sums into AddN, whose order of addition, and so its rounding, varies with thread timing.
    `tf.config.optimizer` would also change the calls of the program's other threads.
    """
    eager = context.context()
    before = eager.function_call_options
    config = tf.compat.v1.ConfigProto.FromString(before.config_proto_serialized)
    passes = config.graph_options.rewrite_options
    passes.arithmetic_optimization = passes.OFF
    if only_fuses:
        passes.meta_optimizer_iterations = passes.ONE
        passes.optimizers[:] = ["constfold", "remap"]
    eager.function_call_options = context.FunctionCallOptions(before.executor_type, config)
    try:
        yield
    finally:
        eager.function_call_options = before
