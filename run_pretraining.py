"""Pre-trains BERT on TFRecords. See --help."""

import sys

from bert_tf.cli.pretrain import main

if __name__ == "__main__":
    sys.exit(main())
