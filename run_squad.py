"""Fine-tunes BERT to answer questions. See --help."""

import sys

from bert_tf.cli.squad import main

if __name__ == "__main__":
    sys.exit(main())
