"""TFRecord files of `tf.train.Example`, written and indexed without TensorFlow."""
