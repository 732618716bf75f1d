"""Fine-tunes BERT on GLUE, XNLI or your own table. See --help."""

import sys

from bert_tf.cli.classify import main

if __name__ == "__main__":
    sys.exit(main())
