"""Fine-tunes BERT on SWAG. See --help."""

import sys

from bert_tf.cli.swag import main

if __name__ == "__main__":
    sys.exit(main())
