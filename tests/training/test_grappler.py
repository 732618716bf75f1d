from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf
from tensorflow.python.eager import context

from bert_tf.training.grappler import repeatable_sums


def arithmetic_is_off():
    config = tf.compat.v1.ConfigProto.FromString(context.context().function_call_options.config_proto_serialized)
    passes = config.graph_options.rewrite_options
    return passes.arithmetic_optimization == passes.OFF


def test_the_settings_hold_only_for_this_thread_and_this_block():
    with repeatable_sums(), ThreadPoolExecutor(1) as other:
        assert arithmetic_is_off() and not other.submit(arithmetic_is_off).result()
    assert not arithmetic_is_off()
