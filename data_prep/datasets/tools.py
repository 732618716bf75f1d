"""Adapters for the exports of annotation tools. Each turns what its format says into plain fields."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from data_prep.datasets.cells import unpacked
from data_prep.io.console import InputError, counted, note
from data_prep.io.sources import Record
from data_prep.io.tables import Table

# Tools record their own work in these fields, which say nothing about a row's labels.
BOOKKEEPING = """
    project drafts predictions total_annotations cancelled_annotations total_predictions is_labeled overlap tokens
    options config versions extras lead_time
""".split()
VERDICTS = ("accept", "reject", "ignore")
_CHOICE_TYPES = ("choices", "taxonomy")
_ANNOTATION_METADATA = ("annotator", "annotation_id", "created_at", "updated_at", "lead_time")


def _rebuilt(table: Table, records: list[tuple[int, Record]], followed: str, reason: str) -> Table:
    """Returns a table of the `records`, and notes the rows that are left out for the given `reason`."""
    source = table.source
    kept = {number for number, _ in records}
    if not records:
        raise InputError(f"{source.name} holds no rows to learn from: all are {reason}.")
    if left_out := [number for number, _ in table.rows if number not in kept]:
        note(f"{source.places(left_out)}: left out, as {reason}.")
    return Table.of(source, records)._replace(
        followed=(*table.followed, followed), is_partly_judged=table.is_partly_judged
    )


def _taxonomy_paths(value: Record) -> list[str]:
    return ["/".join(path) for path in value["taxonomy"]]


def _comparable(value: Any) -> Any:
    """Drops ids and order, since two annotators may make the same choices in another order."""
    if isinstance(value, dict):
        return sorted((key, repr(_comparable(each))) for key, each in value.items() if key != "id")
    return sorted(repr(_comparable(each)) for each in value) if isinstance(value, list) else value


def _majority(versions: list[Record]) -> Record | None:
    """Returns the commonest version, or None for a tie."""
    keys = [repr(_comparable(each)) for each in versions]
    (best, count), *others = Counter(keys).most_common(2)
    return None if others and others[0][1] == count else versions[keys.index(best)]


def _fields_of_results(results: list[Record]) -> Record:
    """Converts one Label Studio annotation to fields. A result about a region is added to that region's span."""
    fields: Record = {}
    spans: dict[Any, Record] = {}
    for at, result in enumerate(results):
        value = result.get("value") or {}
        name = result.get("from_name") or result.get("type", "label")
        if "start" in value and "labels" in value:
            spans[result.get("id", at), value["start"], name] = dict(value)
        elif "start" not in value and result.get("type") != "relation":
            fields[name] = _taxonomy_paths(value) if "taxonomy" in value else next(iter(value.values()), "stated")
    for result in results:
        value = result.get("value") or {}
        if "labels" in value:
            continue
        for span in spans.values():
            if span["start"] == value.get("start"):
                span[result.get("from_name", "choices")] = value.get(result.get("type"))
    return fields | ({"spans": sorted(spans.values(), key=lambda span: span["start"])} if spans else {})


def _label_studio(table: Table, named: Collection[str]) -> Table:
    """Adapts Label Studio's JSON export. A task's ground truth counts, or else the majority of its annotations."""
    records: list[tuple[int, Record]] = []
    ties: list[int] = []
    related: list[int] = []
    controls: set[str] = set()
    targets: set[str] = set()
    for number, task in table.records():
        annotations = [each for each in task.pop("annotations") or () if not each.get("was_cancelled")]
        if not annotations:
            continue
        annotations = [each for each in annotations if each.get("ground_truth")] or annotations
        if (fields := _majority([_fields_of_results(each["result"]) for each in annotations])) is None:
            ties.append(number)
            continue
        results = [result for each in annotations for result in each["result"]]
        if any(each.get("type") == "relation" for each in results):
            related.append(number)
        controls |= {each.get("from_name", each["type"]) for each in results if each.get("type") in _CHOICE_TYPES}
        targets |= {each["to_name"] for each in results if each.get("to_name") in task["data"]}
        records.append((number, task | fields))
    if related:
        note(f"{table.source.places(related)}: not using relations between spans.")
    present = {name for _, record in records for name in record}
    controls &= present
    for name in present & {*controls, "spans"}:
        # If there is only one control of choices, it holds the label.
        column = "label" if controls == {name} and name not in named else name
        for _, record in records:
            record[column] = record.pop(name, [])  # An annotation with no such result chose none.
    table = _rebuilt(_without_ties(table, ties), records, "annotations", "cancelled or not annotated")
    return table._replace(stated_text=f"data.{targets.pop()}" if len(targets) == 1 else None)


def _without_ties(table: Table, ties: list[int]) -> Table:
    if len(ties) == len(table.rows):
        raise InputError(f"{table.source.name} holds no rows to learn from: the annotators are tied on all.")
    if ties:
        note(f"{table.source.places(ties)}: {counted(len(ties), 'row')} left out, as the annotators are tied.")
    tied = set(ties)
    return table._replace(rows=[row for row in table.rows if row[0] not in tied])


def _label_studio_rows(table: Table) -> Table:
    """Keeps each task's majority in Label Studio's CSV and JSON-MIN exports, which have a row for each annotation."""
    tasks = defaultdict(list)
    kept: set[int] = set()
    ties: list[int] = []
    for number, row in table.records():
        answer = {name: unpacked(cell) for name, cell in row.items() if name not in _ANNOTATION_METADATA}
        tasks[row["id"]].append((number, answer))
    for annotations in tasks.values():
        best = _majority([answer for _, answer in annotations])
        kept |= {number for number, answer in annotations if answer is best}
        ties += [number for number, _ in annotations if best is None]
    table = _without_ties(table, ties)
    return table._replace(rows=[row for row in table.rows if row[0] in kept], followed=(*table.followed, "annotator"))


def _chosen(cell: Any) -> list | None:
    """Returns the choices in {"choices": [...]} or in [{"taxonomy": [...]}], or None for any other cell."""
    cell = unpacked(cell) if isinstance(cell, str) and ("choices" in cell or "taxonomy" in cell) else cell
    if isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], dict) and cell[0].keys() == {"taxonomy"}:
        return _taxonomy_paths(cell[0])
    return cell["choices"] if isinstance(cell, dict) and cell.keys() == {"choices"} else None


def _label_studio_cells(table: Table) -> Table:
    """Converts Label Studio's columns of choices to lists. Its CSV and JSON-MIN write one choice as plain text."""
    for at in range(len(table.columns)):
        cells = [cell for _, cell in table.column(at)]
        if any(_chosen(cell) is not None for cell in cells):
            lists = [_chosen(cell) or ([cell] if cell and _chosen(cell) is None else []) for cell in cells]
            rows = [(n, [*row[:at], each, *row[at + 1 :]]) for (n, row), each in zip(table.rows, lists, strict=True)]
            table = table._replace(rows=rows)
    return table


def _by_text(records: list[tuple[int, Record]]) -> list[list[tuple[int, Record]]]:
    groups = defaultdict(list)
    for number, row in records:
        groups[row.get("text", number)].append((number, row))
    return list(groups.values())


def _prodigy_spans(table: Table, records: list[tuple[int, Record]]) -> Table:
    """Merges the rows of each text, in a Prodigy export where each row judges one span."""
    merged = []
    for group in _by_text(records):
        judged = [span | {"answer": row["answer"]} for _, row in group for span in row.get("spans", ())]
        merged.append((group[0][0], _without_verdict(group[0][1]) | {"spans": judged}))
    table = _rebuilt(table, merged, "answer", "ignored or merged")
    return table._replace(is_partly_judged=True)


def _prodigy_labels(table: Table, records: list[tuple[int, Record]]) -> Table:
    """Merges the rows of each text, in a Prodigy export where each row judges one label.

    A rejected label makes the text a negative example of it.
    """
    names = {row["label"] for _, row in records}
    merged = []
    is_fully_judged = True
    for group in _by_text(records):
        accepted = list(dict.fromkeys(row["label"] for _, row in group if row["answer"] == "accept"))
        is_fully_judged &= {row["label"] for _, row in group} == names
        label = accepted or ([f"not {min(names)}"] if len(names) == 1 else [])
        merged.append((group[0][0], _without_verdict(group[0][1]) | {"label": label}))
    table = _rebuilt(table, merged, "answer", "ignored or merged")
    if is_fully_judged:
        return table._replace(source=replace(table.source, lists_labels=True))
    return table._replace(is_partly_judged=True)


def _without_verdict(row: Record) -> Record:
    return {name: cell for name, cell in row.items() if name != "answer"}


def _prodigy(table: Table) -> Table:
    """Adapts Prodigy's export, where rows and spans have verdicts. Its binary recipes judge one span or label a row."""
    records = [(number, row) for number, row in table.records() if row["answer"] != "ignore"]
    for _, row in records:
        row["answer"] = row["answer"] or "accept"
        if "spans" in row:
            row["spans"] = list(unpacked(row["spans"]) or ())
    views = {row.get("_view_id") for _, row in records}
    has_one_span = all(len(row.get("spans", ())) == 1 for _, row in records)
    repeats = any(len({repr(row.get("spans")) for _, row in group}) > 1 for group in _by_text(records))
    if "ner" in views or (views == {None} and has_one_span and repeats):
        return _prodigy_spans(table, records)
    has_one_label = all(isinstance(row.get("label"), str) and "accept" not in row for _, row in records)
    if has_one_label and any(row["answer"] == "reject" for _, row in records):
        return _prodigy_labels(table, records)
    for _, row in records:
        if "accept" in row:  # This is the annotator's choice, whereas `label` was imported.
            row["label"] = row.pop("accept")
    accepted = [(number, _without_verdict(row)) for number, row in records if row["answer"] == "accept"]
    return _rebuilt(table, accepted, "answer", "rejected or ignored")


def _dataturks(table: Table) -> Table:
    """Adapts Dataturks' export, in which a span's `end` is inclusive."""
    records = []
    for number, row in table.records():
        marks = row.pop("annotation")
        row["text"] = row.pop("content")
        if isinstance(marks, dict):
            row["label"] = marks["labels"]
        elif marks is not None:
            points = [(point, mark["label"]) for mark in marks for point in mark["points"] if mark["label"]]
            row["spans"] = [point | {"end": point["end"] + 1, "label": label} for point, label in points]
        records.append((number, row))
    return _rebuilt(table, records, "annotation", "not annotated")


def _is_dataturks(table: Table) -> bool:
    if not {"content", "annotation"} <= set(table.columns):
        return False
    marks = next((cell for _, cell in table.column(table.columns.index("annotation")) if cell), None)
    first = marks[0] if isinstance(marks, list) else marks
    return isinstance(first, dict) and bool({"points", "labels"} & first.keys())


def _doccano(table: Table, named: Collection[str]) -> Table:
    """Renames `data` to `text` and `cats` to `label`, for the doccano versions and project types that use those."""
    columns = list(table.columns)
    for theirs, ours, kind in (("data", "text", str), ("cats", "label", list)):
        if theirs in columns and theirs not in named and table.find([ours]) is None:
            at = columns.index(theirs)
            columns[at] = ours if "id" in columns and isinstance(table.rows[0][1][at], kind) else theirs
    return table._replace(columns=columns)


def offset_unit_of(table: Table) -> str | None:
    """Returns doccano's unit for its exports, which have a list of comments in each row. Else returns None."""
    is_doccano = {"id", "Comments"} <= set(table.columns)
    return "utf16" if is_doccano and isinstance(table.rows[0][1][table.columns.index("Comments")], list) else None


def adapt_export(table: Table, named: Collection[str]) -> Table:
    """Converts an annotation tool's export to plain fields. Other tables stay, and so do the `named` columns."""
    first = dict(zip(table.columns, table.rows[0][1], strict=True))
    try:
        if isinstance(first.get("data"), dict) and "annotations" in first:
            return _label_studio(table, named)
        if "answer" in first and "answer" not in named:
            verdicts = [cell for _, cell in table.column(table.columns.index("answer")) if cell]
            if verdicts and all(cell in VERDICTS for cell in verdicts):
                return _prodigy(table)
        if _is_dataturks(table):
            return _dataturks(table)
        if {"id", "annotation_id", "annotator"} <= first.keys():
            table = _label_studio_rows(table)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"{table.source.name} begins like an annotation tool's export, but is not one ({error!r})."
        ) from None
    return _doccano(_label_studio_cells(table), named)
