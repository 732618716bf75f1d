"""Text to pre-training records: the options, and the call that writes them."""

from collections.abc import Sequence

from data_prep.corpus.sources import Corpus, CorpusOptions
from data_prep.io.console import InputError, warn
from data_prep.options import Path, Seeded, count, path, switch, words
from data_prep.pretraining.beam import beam_runner
from data_prep.pretraining.jobs import Recipe
from data_prep.pretraining.masking import Masking
from data_prep.pretraining.pairs import Pairing
from data_prep.pretraining.pipeline import create_records, local_runner, shard_paths
from data_prep.pretraining.report import report
from data_prep.text.vocab import Vocab


class RecordOptions(CorpusOptions, Pairing, Masking, Seeded):
    """Records"""

    output_file: Path = path("The record file to write, or several, separated by commas.")
    num_shards: int | None = count(None, "Write this many files, named OUTPUT_FILE-00000-of-N.")
    gzip_compress: bool = switch(False, "Compress the records.")
    mask_at_training: bool = switch(False, "Write unmasked records, which training masks afresh each epoch.")
    use_beam: bool = switch(False, "Run on Apache Beam, which takes its own flags too, such as the runner.")
    beam_arguments: Sequence[str] = words("Beam's own command-line arguments.")

    def check(self) -> None:
        super().check()
        for name in self.given(*Masking.declared()) if self.mask_at_training else ():
            raise InputError(f"With `mask_at_training`, give `{name}` to the pre-training instead.")
        if self.beam_arguments and not self.use_beam:
            raise InputError("`beam_arguments` needs `use_beam`.")


def _masking(options: RecordOptions) -> Masking | None:
    if options.mask_at_training:
        return None
    wanted = round(options.max_seq_length * options.masked_lm_prob)
    if wanted > 1.1 * options.max_predictions_per_seq:
        warn(
            f"`max_predictions_per_seq={options.max_predictions_per_seq}` caps masking below `masked_lm_prob`. "
            f"A full sequence needs {wanted}."
        )
    return Masking.of(options)


def write_pretraining_records(options: RecordOptions, vocab: Vocab, do_lower_case: bool) -> list[str]:
    outputs = shard_paths(options.output_file, options.num_shards)
    once = options.mask_at_training and not options.given("dupe_factor")
    pairing = Pairing.of(options, dupe_factor=1 if once else options.dupe_factor)
    recipe = Recipe(vocab.sha256, do_lower_case, pairing, _masking(options), options.random_seed, options.gzip_compress)
    workers = options.num_workers
    with beam_runner(list(options.beam_arguments), workers) if options.use_beam else local_runner(workers) as runner:
        # The corpus is opened after the fork, so that workers do not inherit and copy its buffers.
        report(outputs, create_records(Corpus(options), outputs, vocab, recipe, runner))
    return outputs
