"""Adapters for the exports of annotation tools. Each turns what its format says into plain fields."""

from collections.abc import Collection
from typing import Any

from data_prep.datasets.cells import unpacked
from data_prep.io.console import InputError, note, warn
from data_prep.io.sources import Record
from data_prep.io.tables import Table

# The tools' own records of their work, which say nothing about a row's labels.
BOOKKEEPING = """
    project drafts predictions total_annotations cancelled_annotations total_predictions is_labeled overlap tokens
    options config versions
""".split()
VERDICTS = ("accept", "reject", "ignore")


def _rebuilt(table: Table, records: list[tuple[int, Record]], followed: str, reason: str) -> Table:
    source, kept = table.source, {number for number, _ in records}
    if not records:
        raise InputError(f"{source.name} holds no rows to learn from: all are {reason}.")
    if left_out := [number for number, _ in table.rows if number not in kept]:
        note(f"{source.places(left_out)}: left out, as {reason}.")
    return Table.of(source, records)._replace(followed=(*table.followed, followed))


def _fields_of_results(results: list[Record]) -> Record:
    """One of Label Studio's annotations. A result about a region joins that region's span."""
    fields: Record = {}
    spans: dict[Any, Record] = {}
    for at, result in enumerate(results):
        value, name = result.get("value") or {}, result.get("from_name") or result.get("type", "label")
        if "start" in value and "labels" in value:
            spans[result.get("id", at), value["start"], name] = dict(value)
        elif "start" not in value and result.get("type") != "relation":
            fields[name] = next(iter(value.values()), "stated")
    for result in results:
        value = result.get("value") or {}
        for span in spans.values() if "labels" not in value else ():
            if span["start"] == value.get("start"):
                span[result.get("from_name", "choices")] = value.get(result.get("type"))
    return fields | ({"spans": sorted(spans.values(), key=lambda span: span["start"])} if spans else {})


def _label_studio(table: Table, named: Collection[str]) -> Table:
    """Its JSON export. Of a task's annotations, the ground truth counts, or else the first."""
    records, disputed, related, controls = [], [], [], set()
    for number, task in table.records():
        annotations = [each for each in task.pop("annotations") or () if not each.get("was_cancelled")]
        if not annotations:
            continue
        chosen = next((each for each in annotations if each.get("ground_truth")), annotations[0])
        fields = _fields_of_results(chosen["result"])
        if not chosen.get("ground_truth") and any(_fields_of_results(each["result"]) != fields for each in annotations):
            disputed.append(number)
        if any(each.get("type") == "relation" for each in chosen["result"]):
            related.append(number)
        controls |= {each.get("from_name", "choices") for each in chosen["result"] if each.get("type") == "choices"}
        records.append((number, task | fields))
    if related:
        note(f"{table.source.places(related)}: not using relations between spans.")
    if disputed:
        warn(f"{table.source.places(disputed)}: the annotators differ. Only the first is read.")
    present = {name for _, record in records for name in record}
    controls &= present
    for name in present & {*controls, "spans"}:
        column = "label" if controls == {name} and name not in named else name  # The one control of choices.
        for _, record in records:
            record[column] = record.pop(name, [])  # An annotation with no such result chose none.
    return _rebuilt(table, records, "annotations", "not annotated")


def _label_studio_cells(table: Table) -> Table:
    """Its CSV and JSON-MIN exports write one choice as text, and several as {"choices": [...]}."""
    for at in range(len(table.columns)):
        cells = [
            unpacked(cell) if isinstance(cell, str) and "choices" in cell else cell for _, cell in table.column(at)
        ]
        if any(isinstance(cell, dict) and cell.keys() == {"choices"} for cell in cells):
            lists = [cell.get("choices") if isinstance(cell, dict) else [cell] if cell else [] for cell in cells]
            rows = [(n, [*row[:at], each, *row[at + 1 :]]) for (n, row), each in zip(table.rows, lists, strict=True)]
            table = table._replace(rows=rows)
    return table


def _prodigy(table: Table) -> Table:
    """Rows and spans each have a verdict. Its binary recipes give each span of a text a row of its own."""
    records, by_text = [], {}  # type: ignore[var-annotated]
    spans_at = table.find(["spans"])
    one_span_each = spans_at is not None and all(len(unpacked(cell) or ()) == 1 for _, cell in table.column(spans_at))
    for number, row in table.records():
        if row.pop("answer") in ("reject", "ignore"):
            continue
        if "accept" in row and "label" not in row:
            row["label"] = row.pop("accept")
        if spans_at is not None:
            row["spans"] = list(unpacked(row.pop(table.columns[spans_at])) or ())
        if one_span_each and (first := by_text.setdefault(row.get("text", number), row)) is not row:
            first["spans"] += [span for span in row["spans"] if span not in first["spans"]]
        else:
            records.append((number, row))
    is_binary = one_span_each and any(len(row["spans"]) > 1 for _, row in records)
    if is_binary or any(row.get("_view_id") == "ner" for _, row in records):
        warn(
            f"{table.source.name}: each row judges one span, so the rows of a text are merged. Words that none of "
            "them marks are taught as no entity, which is wrong if some entity was never asked about."
        )
    return _rebuilt(table, records, "answer", "rejected, ignored or merged" if one_span_each else "rejected or ignored")


def _doccano(table: Table, named: Collection[str]) -> Table:
    """Some of its versions and kinds of project call the text data, and the classes cats."""
    columns = list(table.columns)
    for theirs, ours, kind in (("data", "text", str), ("cats", "label", list)):
        if theirs in columns and theirs not in named and table.find([ours]) is None:
            at = columns.index(theirs)
            columns[at] = ours if "id" in columns and isinstance(table.rows[0][1][at], kind) else theirs
    return table._replace(columns=columns)


def adapted(table: Table, named: Collection[str]) -> Table:
    """A table from any other source stays as it is, and so does a column that the user has `named`."""
    first = dict(zip(table.columns, table.rows[0][1], strict=True))
    try:
        if isinstance(first.get("data"), dict) and "annotations" in first:
            return _label_studio(table, named)
        if "answer" in first and "answer" not in named:
            verdicts = [cell for _, cell in table.column(table.columns.index("answer")) if cell]
            if verdicts and all(cell in VERDICTS for cell in verdicts):
                return _prodigy(table)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{table.source.name} begins like an annotation tool's export, but is not one ({error!r})."
        ) from None
    return _doccano(_label_studio_cells(table), named)
