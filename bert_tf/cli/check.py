"""`bert-tf check`"""

from bert_tf import launch
from bert_tf.cli.flags import command
from bert_tf.training.options import Hardware
from data_prep.options import Path, output


class Checking(Hardware):
    """Files"""

    output_dir: Path = output("A folder or bucket to try. Nothing stays in it. Default: a temporary folder.")


@command()
def main(options: Checking) -> None:
    """Trains a small model for a few steps as your runs would, and compares it with one CPU in float32."""
    cluster = launch.start_cluster(options)
    from bert_tf.check import check

    check(cluster, options.output_dir)
