"""Write and read counts.csv: a row for each stratum, counted item and option."""

import csv
import io
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from operator import attrgetter
from typing import IO

import numpy as np

from survey.analysis.reports import Reports
from survey.exports.codebook import build_report_column_mask, list_report_columns
from survey.exports.labelled_dataset import SIMULATED_FIELD_NAME
from survey.exports.spreadsheets import escape_formula
from survey.privacy.counted_items import CountedItem
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.instrument.report_encoding import build_item_mask
from survey.questionnaire.instrument.strata import Stratum

COUNTS_FILENAME = "counts.csv"
STRATUM_COLUMNS = ["stratum", "strata", "audience", "background", "reports", "opened"]
COUNT_COLUMNS = ["item", "code", "label", "count", "entries", "unreadable"]
NOISE_COLUMNS = ["expected_dummies", "dummy_variance", "rate_if_true", "rate_if_false"]

Row = Mapping[str, str]


def stream_counts_csv(reports: Reports) -> Iterator[bytes]:
    """Yield counts.csv, with one chunk for the header and one for each stratum."""
    layout = _CountsLayout(reports.instrument, reports.simulated)
    yield _format_csv_rows([layout.columns]).encode("utf-8-sig")
    for number, stratum in enumerate(reports.strata, start=1):
        yield _format_csv_rows(layout.build_rows(stratum, number, len(reports.strata))).encode()


def parse_counts_csv(csv_file: IO[bytes], reports: Reports) -> tuple[Stratum, ...]:
    """Return the strata in `csv_file`. Raise ValueError unless they can be counts of `reports`."""
    layout = _CountsLayout(reports.instrument, reports.simulated)
    reader = csv.reader(io.TextIOWrapper(csv_file, "utf-8-sig", newline=""))
    rows_per_stratum = sum(item.option_count for item in reports.instrument.design.counted_items)
    strata: list[Stratum] = []
    stratum_count = 0
    try:
        if next(reader, None) != layout.columns:
            raise ValueError("its columns are not those of this design")
        while lines := list(islice(reader, rows_per_stratum)):
            if len(lines) < rows_per_stratum or {len(layout.columns)} != set(map(len, lines)):
                raise ValueError(f"stratum {len(strata) + 1} lacks rows or cells")
            rows = [dict(zip(layout.columns, line, strict=True)) for line in lines]
            stratum_count = stratum_count or _parse_count(rows[0], "strata")
            strata.append(layout.parse_stratum(rows))
            _check_rows(rows, layout.build_rows(strata[-1], len(strata), stratum_count))
        if len(strata) != stratum_count:
            raise ValueError(f"it has {len(strata)} strata, but “strata” is {stratum_count}")
        _check_stratum_sizes(strata, reports)
    except (csv.Error, ValueError) as error:
        raise ValueError(f"{COUNTS_FILENAME} is damaged or inconsistent: {error}.") from None
    return tuple(strata)


@dataclass(frozen=True, eq=False)
class _CountsLayout:
    """Converts between a stratum and its rows of counts.csv."""

    instrument: Instrument
    simulated: bool

    @cached_property
    def columns(self) -> list[str]:
        flag_columns = [SIMULATED_FIELD_NAME] if self.simulated else []
        report_columns = list_report_columns(self.instrument)
        return STRATUM_COLUMNS + COUNT_COLUMNS + NOISE_COLUMNS + report_columns + flag_columns

    def build_rows(self, stratum: Stratum, number: int, stratum_count: int) -> list[list[object]]:
        """Return the rows of `stratum`, with a cell for each of `columns`."""
        instrument = self.instrument
        packed_report = np.frombuffer(bytes.fromhex(stratum.background_report), np.uint8)
        bits = np.unpackbits(packed_report, count=instrument.width)
        bit_cells = np.full(instrument.width, "")
        descriptions = []
        for index in stratum.item_indices:
            variable, option_slice = instrument.variables[index], instrument.get_option_slice(index)
            bit_cells[option_slice] = bits[option_slice]
            labels = (variable.labels[option] for option in np.flatnonzero(bits[option_slice]))
            descriptions.append(f"{variable.name}: {' | '.join(labels)}")
        leading_cells = [number, stratum_count, escape_formula(stratum.audience)]
        leading_cells += ["; ".join(descriptions), stratum.envelope_count, stratum.opened_count]
        trailing_cells = bit_cells[build_report_column_mask(instrument)].tolist()
        trailing_cells += ["Yes"] if self.simulated else []
        rows: list[list[object]] = []
        for index, item in enumerate(instrument.design.counted_items):
            counts, unreadable = stratum.option_counts[index], stratum.unreadable_counts[index]
            noise = instrument.noise_model.counted_items[index]
            item_cells = [sum(counts) + unreadable, unreadable, item.dummies.center]
            noise_cells = [item.dummies.variance, noise.if_true, noise.if_false]
            shared_cells = [*item_cells, *noise_cells, *trailing_cells]
            rows += [
                [*leading_cells, item.name, code, label, counts[code], *shared_cells]
                for code, label in enumerate(self._path_labels[index])
            ]
        return rows

    def parse_stratum(self, rows: Sequence[Row]) -> Stratum:
        """Return the stratum of `rows`. Raise ValueError if no count could have produced it."""
        first_row = rows[0]
        location = f"in stratum {first_row['stratum']}"
        report_count, opened_count = (_parse_count(first_row, c) for c in ("reports", "opened"))
        if opened_count > report_count:
            raise ValueError(f"{location}, “opened” is more than “reports”")
        if (audience := self._audiences_by_cell.get(first_row["audience"])) is None:
            raise ValueError(f"{location}, “{first_row['audience']}” is not an audience")
        remaining_rows = iter(rows)
        option_counts, unreadable_counts = [], []
        for item in self.instrument.design.counted_items:
            item_rows = list(islice(remaining_rows, item.option_count))
            option_counts.append(tuple(_parse_count(row, "count") for row in item_rows))
            unreadable_counts.append(_parse_count(item_rows[0], "unreadable"))
            dummy_count = sum(option_counts[-1]) + unreadable_counts[-1] - opened_count
            if not 0 <= dummy_count <= 2 * item.dummies.center * item.option_count:
                raise ValueError(f"{location}, “{item.name}” would have {dummy_count} dummies")
        return Stratum(
            audience,
            *self._parse_background(first_row),
            report_count,
            opened_count,
            tuple(option_counts),
            tuple(unreadable_counts),
        )

    def _parse_background(self, row: Row) -> tuple[tuple[int, ...], str]:
        """Return the `item_indices` and `background_report` of the stratum of `row`."""
        item_indices = []
        bits = np.zeros(self.instrument.width, dtype=bool)
        for index, item in enumerate(self.instrument.design.items):
            cells = [row.get(f"{item.name}.{option}") for option in range(item.options)]
            if not any(cells):
                continue
            if (cells.count("1"), cells.count("0")) != (item.size, item.options - item.size):
                raise ValueError(
                    f"in stratum {row['stratum']}, the design can't produce this report of "
                    f"“{item.name}”"
                )
            item_indices.append(index)
            bits[self.instrument.get_option_slice(index)] = [cell == "1" for cell in cells]
        return tuple(item_indices), np.packbits(bits).tobytes().hex()

    @cached_property
    def _audiences_by_cell(self) -> dict[object, str]:
        return {escape_formula(name): name for name in ("", *self.instrument.survey.audiences)}

    @cached_property
    def _path_labels(self) -> list[list[object]]:
        return list(map(self._format_path_labels, self.instrument.design.counted_items))

    def _format_path_labels(self, item: CountedItem) -> list[object]:
        variables = [self.instrument.variables[index] for index in item.variable_indices]
        if len(variables) == 1:
            return [escape_formula(variables[0].labels[option]) for (option,) in item.paths]
        return [
            "; ".join(
                f"{variable.name}: {variable.labels[option]}"
                for variable, option in zip(variables, path, strict=True)
            )
            for path in item.paths
        ]


def _format_csv_rows(rows: Sequence[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _parse_count(row: Row, column: str) -> int:
    if not (row[column].isascii() and row[column].isdigit()):
        raise ValueError(
            f"in stratum {row['stratum']}, “{column}” is “{row[column]}”, but must be an integer "
            "of 0 or more"
        )
    return int(row[column])


def _check_rows(rows: Sequence[Row], expected_rows: Sequence[Sequence[object]]) -> None:
    """Raise ValueError unless every cell agrees with the design and with the stratum's others."""
    for row, expected_row in zip(rows, expected_rows, strict=True):
        for (column, cell), expected in zip(row.items(), expected_row, strict=True):
            # The last digits of a rate can differ between processors.
            if cell != str(expected) and not (
                isinstance(expected, float) and math.isclose(float(cell), expected, rel_tol=1e-6)
            ):
                raise ValueError(
                    f"in stratum {expected_row[0]}, “{column}” is “{cell}”, but the design and the "
                    f"other cells give “{expected}”"
                )


def _check_stratum_sizes(strata: Sequence[Stratum], reports: Reports) -> None:
    """Raise ValueError if the strata have more reports of some kind than `reports` do."""
    get_split = attrgetter("audience", "item_indices")
    for (audience, item_indices), split in groupby(sorted(strata, key=get_split), get_split):
        mask = build_item_mask(reports.instrument, item_indices)
        rows = reports.packed.get(audience, np.empty((0, len(mask)), np.uint8))
        remaining_counts = Counter(row.tobytes().hex() for row in rows & mask)
        for stratum in split:
            remaining_counts[stratum.background_report] -= stratum.envelope_count
        audience_size = sum(s.envelope_count for s in strata if s.audience == audience)
        if min(remaining_counts.values()) < 0 or audience_size > len(rows):
            scope = f" for “{audience}”" if audience else ""
            raise ValueError(f"its strata have more reports{scope} than reports.csv")
