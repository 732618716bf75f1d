"""`bert-tf vocab`"""

from bert_tf import startup
from bert_tf.cli.flags import command
from bert_tf.weights.folder import write_folder
from bert_tf.weights.growth import with_words
from bert_tf.weights.options import SOURCES, ModelDetails
from bert_tf.weights.sources import open_model
from data_prep.corpus.documents import clean_chunk
from data_prep.corpus.sources import Corpus, CorpusOptions
from data_prep.corpus.vocab_training import count_words, learn_vocab, missing_words
from data_prep.io import atomic, files
from data_prep.io.console import InputError, muted_context, note
from data_prep.io.workers import Workers
from data_prep.options import Path, count, output, path, switch
from data_prep.text.vocab import has_vowel_signs


class VocabOptions(CorpusOptions):
    """A new vocabulary, or more words for a model"""

    do_lower_case: bool | None = switch(
        None, "Lower-case and strip accents. Default: as `model`, or if no vowel sign is lost."
    )
    output_file: Path = output("The new vocab.txt to write.")
    vocab_size: int = count(30522, "The number of entries in the new vocabulary.", low=50)
    model: Path = path(f"The model to extend: {SOURCES}.")
    add_words: int = count(1000, "The most words to add: those of the text that would save the most tokens.")
    output_dir: Path = output("A new folder for the extended model.")


def _extend(options: VocabOptions, corpus: Corpus, workers: Workers) -> None:
    atomic.check_new_folder(options.output_dir, "output_dir")
    startup.import_tensorflow()
    from bert_tf.tasks.loading import checked

    model = checked(open_model(options.model, ModelDetails.of(options)))
    tokenizer = model.spec.tokenizer()
    words = missing_words(count_words(corpus, model.spec.do_lower_case, workers), tokenizer, options.add_words)
    if not words:
        raise InputError(f"{options.model} already has every word that the text uses more than once.")
    model = with_words(model, words)
    write_folder(options.output_dir, model.spec, model.tensors)
    note(f"Wrote {options.output_dir}, with {len(words):,} more words, like {', '.join(words[:5])}. Pre-train it next.")


def _may_lower_case(corpus: Corpus) -> bool:
    """Lower-casing also strips accents, so it suits a corpus only if few words in its first chunk have vowel signs."""
    first = muted_context().run(lambda: list(clean_chunk(next(corpus.chunks(), []))))
    words = [word for _, sentences in first for sentence in sentences for word in sentence.split()]
    if sum(map(has_vowel_signs, words)) <= 0.02 * len(words):
        return True
    note("Lower-casing would strip this script's vowel signs, so the vocabulary is cased.")
    return False


# `input_file` is required. No model trains here, so the memory allocator is not tuned.
@command("input_file", tunes=False)
def main(options: VocabOptions) -> None:
    """Trains a WordPiece vocabulary on text, or adds the text's words to a model."""
    if options.model:
        is_valid = options.given("output_dir") and not options.given("output_file", "vocab_size")
    else:
        is_valid = options.given("output_file") and not options.given("output_dir", "add_words")
    if not is_valid:
        raise InputError(
            "Give --output_file and --vocab_size for a new vocabulary, or --model, --add_words and --output_dir."
        )
    corpus = Corpus(options)
    with Workers(options.num_workers) as workers:
        if options.model:
            return _extend(options, corpus, workers)
        files.check_outputs([options.output_file], corpus.paths)
        lower = _may_lower_case(corpus) if options.do_lower_case is None else options.do_lower_case
        words = count_words(corpus, lower, workers)
    startup.import_tensorflow()
    atomic.write_text(options.output_file, learn_vocab(words, options.vocab_size).to_text())
    note(f"Wrote {options.output_file}: {options.vocab_size:,} {'uncased' if lower else 'cased'} pieces.")
