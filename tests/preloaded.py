"""What the fork server of `helpers.spawn` imports once. It must run no TensorFlow op."""

from bert_tf import startup

startup.start()

import helpers  # noqa: E402, F401

from bert_tf.tasks.loading import load_task  # noqa: E402
from bert_tf.weights.heads import HEADS  # noqa: E402

for task in HEADS:
    load_task(task)
