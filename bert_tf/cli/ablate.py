"""`bert-tf ablate`"""

from bert_tf import launch
from bert_tf.cli.flags import command
from bert_tf.paper.options import Ablation


@command("input_file", "output_dir", "bert_config_file")
def main(options: Ablation) -> None:
    """Pre-trains the variants of the paper's Table 5, fine-tunes each from several seeds, and compares them.

    The steps, the rate and the batch size under Training are for pre-training. The optimizer, its decay
    and clipping, and the dropout also hold in fine-tuning.
    """
    with launch.start_run(options, options.output_dir) as run:
        from bert_tf.paper.ablation import ablate

        ablate(run, options)
