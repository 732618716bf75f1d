"""Turns text into masked, sentence-paired TFRecords. See --help."""

import sys

from bert_tf.cli.create_pretraining_data import main

if __name__ == "__main__":
    sys.exit(main())
