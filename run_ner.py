"""Fine-tunes BERT to find named entities. See --help."""

import sys

from bert_tf.cli.ner import main

if __name__ == "__main__":
    sys.exit(main())
