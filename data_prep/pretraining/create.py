"""The options for pre-training records, and the function that writes such records from text."""

from collections.abc import Sequence

from data_prep.corpus.documents import Format, clean_chunk
from data_prep.corpus.sources import Corpus, CorpusOptions
from data_prep.io.console import InputError, muted_context, note, warn
from data_prep.options import Path, Seeded, count, output, switch, words
from data_prep.pretraining.beam import beam_runner
from data_prep.pretraining.jobs import RecordSettings
from data_prep.pretraining.masking import Masking
from data_prep.pretraining.pairs import Pairing
from data_prep.pretraining.pipeline import create_records, local_runner, shard_paths
from data_prep.pretraining.report import report
from data_prep.text.vocab import Vocab


class RecordOptions(CorpusOptions, Pairing, Masking, Seeded):
    """Records"""

    output_file: Path = output("The record file to write, or several, separated by commas.")
    num_shards: int | None = count(None, "Write this many files, named OUTPUT_FILE-00000-of-N.")
    gzip_compress: bool = switch(False, "Compress the records.")
    mask_at_training: bool = switch(False, "Write unmasked records, which training masks afresh each epoch.")
    use_beam: bool = switch(False, "Run on Apache Beam, which takes its own flags too, such as the runner.")
    beam_arguments: Sequence[str] = words("Beam's own command-line arguments.")

    def check(self) -> None:
        super().check()
        if self.mask_at_training and (names := list(self.given(*Masking.declared()))):
            raise InputError(f"With `mask_at_training`, give `{names[0]}` to the pre-training instead.")
        if self.beam_arguments and not self.use_beam:
            raise InputError("`beam_arguments` needs `use_beam`.")


def _masking(options: RecordOptions) -> Masking | None:
    if options.mask_at_training:
        return None
    wanted = round(options.max_seq_length * options.masked_lm_prob)
    most = options.max_predictions_per_seq
    if not options.given("max_predictions_per_seq"):
        return Masking.of(options, max_predictions_per_seq=max(most, wanted))
    if wanted > 1.1 * most:
        warn(f"`max_predictions_per_seq={most}` caps masking below `masked_lm_prob`. A full sequence needs {wanted}.")
    return Masking.of(options)


def _pairing(options: RecordOptions, corpus: Corpus) -> Pairing:
    """The pairing options. By default, a table or JSON Lines of mostly single sentences gets no sentence pairs."""
    once = options.mask_at_training and not options.given("dupe_factor")
    pairing = Pairing.of(options, dupe_factor=1 if once else options.dupe_factor)
    if options.given("next_sentence") or not set(corpus.formats.values()) <= {Format.TABLE, Format.JSONL}:
        return pairing
    sizes = muted_context().run(lambda: [len(sentences) for _, sentences in clean_chunk(next(corpus.chunks(), []))])
    if 2 * sizes.count(1) <= len(sizes):
        return pairing
    note("Most texts are one sentence, which has no next one. So the records have no pairs (`next_sentence=false`).")
    return pairing.changed(next_sentence=False)


def write_pretraining_records(options: RecordOptions, vocab: Vocab, do_lower_case: bool) -> list[str]:
    outputs = shard_paths(options.output_file, options.num_shards)
    workers = options.num_workers
    runner_context = beam_runner(list(options.beam_arguments), workers) if options.use_beam else local_runner(workers)
    with runner_context as runner:
        # The corpus is opened after the fork, so that workers do not inherit and copy its buffers.
        corpus = Corpus(options)
        pairing = _pairing(options, corpus)
        masking = _masking(options)
        settings = RecordSettings(
            vocab.sha256, do_lower_case, pairing, masking, options.random_seed, options.gzip_compress
        )
        report(outputs, create_records(corpus, outputs, vocab, settings, runner))
    return outputs
