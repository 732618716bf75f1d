"""Shows statistics of freshly written records, and warns about those that point to a problem."""

from data_prep.io.console import counted, note, warn
from data_prep.records.manifest import Manifest


def report(paths: list[str], manifests: list[Manifest]) -> None:
    about = manifests[0].about
    corpus = about["corpus"]
    records = sum(manifest.num_records for manifest in manifests)
    random_pairs = sum(manifest.about["random_pairs"] for manifest in manifests)
    unknown = corpus["unknown_tokens"] / corpus["tokens"]
    padding = 1 - sum(manifest.about["real_tokens"] for manifest in manifests) / (records * about["max_seq_length"])
    megabytes = sum(manifest.num_bytes for manifest in manifests) / 1e6
    dropped = corpus["duplicate_documents"]
    duplicates = f" ({counted(dropped, 'duplicate')} dropped)" if dropped else ""

    note(f"Wrote {paths[0]}{f' and {len(paths) - 1} more' if len(paths) > 1 else ''} ({megabytes:,.1f} MB)")
    note(f"  documents     {corpus['documents']:,}{duplicates}")
    note(f"  sentences     {corpus['sentences']:,}")
    note(f"  records       {records:,}{'' if about['masking'] else ' (training masks them)'}")
    note(f"  [UNK] tokens  {unknown:.2%}")
    note(f"  tokens kept   {corpus['kept_tokens'] / corpus['paired_tokens']:.1%} in each pass")
    note(f"  padding       {padding:.1%}")
    if about["next_sentence"]:
        note(f"  random pairs  {random_pairs / records:.1%}")

    if unknown > 0.05:
        warn(f"{unknown:.0%} of the tokens are [UNK]. Check that the vocabulary and the casing suit this text.")
    if random_pairs > 0.75 * records:
        warn(
            f"Next-sentence labels are lopsided: {random_pairs / records:.0%} of the pairs are random. A document "
            "of one sentence, or a line that fills the sequence, has no true next sentence. Put one sentence on "
            "each line and blank lines only between documents, or pass `next_sentence=false`."
        )
    if corpus["same_origin_pairs"] > 0.1 * random_pairs:
        warn(
            f'{corpus["same_origin_pairs"] / random_pairs:.0%} of the "random" sentences come from the same '
            "document as the text before them. Put a blank line between documents, or add more documents."
        )
