"""Writes each token's hidden states. See --help."""

import sys

from bert_tf.cli.features import main

if __name__ == "__main__":
    sys.exit(main())
