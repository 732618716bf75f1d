"""`create_pretraining_data.py`"""

from bert_tf.cli.corpus import INPUT
from bert_tf.cli.flags import Flag, Flags, command, count, required, share
from bert_tf.cli.shared import CASING, MASKING, MASKING_NAMES, SEED, WORKERS
from bert_tf.weights.sources import open_vocab, settle_casing
from data_prep import memory
from data_prep.console import InputError, warn
from data_prep.corpus.sources import Corpus
from data_prep.pretraining.beam import beam_runner
from data_prep.pretraining.jobs import Recipe
from data_prep.pretraining.masking import Masking
from data_prep.pretraining.pairs import Pairing
from data_prep.pretraining.pipeline import create_records, local_runner, shard_paths
from data_prep.pretraining.report import report

_GROUPS = {
    "Files": [
        *INPUT,
        required("output_file", "The record file to write, or several, separated by commas."),
        count("num_shards", None, "Write this many files, named OUTPUT_FILE-00000-of-N."),
        Flag("gzip_compress", False, "Compress the records."),
        required("vocab_file", "A vocab.txt, or any model that has one (a hub name or a folder)."),
        CASING,
    ],
    "Sequences": [
        Flag("max_seq_length", 128, "Tokens in one record.", low=5, high=32768),
        count("dupe_factor", 10, "Passes over the text, each with new pairs and masks. 1 with --mask_at_training."),
        share("short_seq_prob", 0.1, "The share of documents that are cut into shorter sequences."),
        Flag("next_sentence", True, "False writes full single sequences, with no next-sentence pairs."),
        SEED,
    ],
    "Masking": [
        *MASKING,
        Flag("mask_at_training", False, "Write unmasked records, which training masks afresh each epoch."),
    ],
    "Running": [
        WORKERS,
        Flag("use_beam", False, "Run on Apache Beam. Unknown flags are passed to it, such as --runner."),
    ],
}


def _masking(flags: Flags) -> Masking | None:
    if flags.mask_at_training:
        for name in flags.given(*MASKING_NAMES):
            raise InputError(f"With --mask_at_training, give --{name} to run_pretraining.py instead.")
        return None
    wanted = round(flags.max_seq_length * flags.masked_lm_prob)
    if wanted > 1.1 * flags.max_predictions_per_seq:
        warn(
            f"--max_predictions_per_seq={flags.max_predictions_per_seq} caps masking below --masked_lm_prob. "
            f"A full sequence needs {wanted}."
        )
    return flags.fill(Masking)


@command(_GROUPS, passes_on_with="use_beam")
def main(flags: Flags) -> None:
    """Turns text into masked, sentence-paired TFRecords for run_pretraining.py."""
    memory.keep_freed_memory()
    outputs, masking = shard_paths(flags.output_file, flags.num_shards), _masking(flags)
    once = flags.mask_at_training and not flags.given("dupe_factor")
    pairing = flags.fill(Pairing, dupe_factor=1 if once else flags.dupe_factor)
    vocab, stated_casing = open_vocab(flags.vocab_file)
    lower = settle_casing(flags.do_lower_case, stated_casing, vocab)
    recipe = Recipe(vocab.sha256, lower, pairing, masking, flags.random_seed, flags.gzip_compress)
    corpus = Corpus(flags.input_file, flags.input_format)
    with beam_runner(flags.extra, flags.num_workers) if flags.use_beam else local_runner(flags.num_workers) as runner:
        report(outputs, create_records(corpus, outputs, vocab, recipe, runner))
