"""Tabulate reports with one labelled column per variable whose item reports a single option."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from survey.analysis.reports import Reports
from survey.analysis.weighting.grouping_variables import AUDIENCE_VARIABLE_NAME
from survey.common.array_types import ByteArray
from survey.exports.spreadsheets import encode_csv
from survey.exports.variable_names import sanitize_variable_names
from survey.questionnaire.instrument.report_encoding import unpack_item_options
from survey.questionnaire.models.survey import NO_AUDIENCE_LABEL
from survey.questionnaire.models.variables import NO_YES_LABELS, Variable

SIMULATED_FIELD_NAME = "simulated"
CHUNK_BYTES = 1 << 22


@dataclass(frozen=True)
class LabelledColumn:
    name: str
    title: str
    # An option's code is its index here, as in the column names of reports.csv.
    labels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class LabelledDataset:
    """The data of labelled.csv, .dta and .sav. Rows are in the order of reports.csv."""

    reports: Reports

    @cached_property
    def variables(self) -> list[Variable]:
        instrument = self.reports.instrument
        return [
            variable
            for variable in instrument.variables
            if instrument.design.items[variable.index].size == 1
        ]

    @cached_property
    def column_name_by_variable(self) -> dict[str, str]:
        """The column name of each variable.

        `simulated` is always reserved, so that simulated and real reports have the same column
        names.
        """
        variable_names = [variable.name for variable in self.variables]
        return dict(
            zip(
                variable_names,
                sanitize_variable_names(
                    [AUDIENCE_VARIABLE_NAME, SIMULATED_FIELD_NAME, *variable_names]
                )[2:],
                strict=True,
            )
        )

    @cached_property
    def columns(self) -> list[LabelledColumn]:
        audiences = tuple(name or NO_AUDIENCE_LABEL for name in self._audiences)
        columns = [
            LabelledColumn(AUDIENCE_VARIABLE_NAME, "The audience link (not randomized)", audiences)
        ]
        columns += [
            LabelledColumn(
                self.column_name_by_variable[variable.name], variable.title, variable.labels
            )
            for variable in self.variables
        ]
        if self.reports.simulated:
            columns.append(
                LabelledColumn(
                    SIMULATED_FIELD_NAME, "Made up: nobody gave these reports", NO_YES_LABELS
                )
            )
        return columns

    @property
    def cell_count(self) -> int:
        return len(self.reports) * len(self.columns)

    @property
    def max_csv_bytes(self) -> int:
        """The size of the CSV rows if every report had each column's longest label."""
        return len(self.reports) * self._line_dtype.itemsize

    def to_dataframe(self) -> pd.DataFrame:
        """Return the option codes of all reports as one in-memory table."""
        empty_codes = np.empty((0, len(self.columns)), np.uint8)
        codes = np.vstack(
            [empty_codes, *self._generate_code_chunks(CHUNK_BYTES // len(self.columns))]
        )
        # Use int16, because the maximum of Stata's `byte` type is 100.
        return pd.DataFrame(codes, columns=[column.name for column in self.columns], dtype=np.int16)

    def stream_csv(self) -> Iterator[bytes]:
        """Yield labelled.csv in chunks.

        Each column's cells are padded to a fixed width, so that a chunk is built as one NumPy
        array.
        """
        yield ",".join(column.name for column in self.columns).encode("utf-8-sig") + b"\n"
        for codes in self._generate_code_chunks(CHUNK_BYTES // self._line_dtype.itemsize):
            lines = np.empty(len(codes), self._line_dtype)
            for (name, cells), column_codes in zip(
                self._csv_cells_by_column.items(), codes.T, strict=True
            ):
                lines[name] = cells[column_codes]
            # Remove the padding. No label can contain a null byte.
            yield lines.tobytes().translate(None, b"\0")

    @cached_property
    def _audiences(self) -> list[str]:
        declared_audiences = self.reports.instrument.survey.audiences
        return list(dict.fromkeys(["", *declared_audiences, *self.reports.packed]))

    @cached_property
    def _csv_cells_by_column(self) -> dict[str, NDArray[np.bytes_]]:
        """Each column's CSV-encoded labels, with the trailing comma or newline."""
        delimiters = [b","] * (len(self.columns) - 1) + [b"\n"]
        return {
            column.name: np.array([cell + delimiter for cell in _encode_csv_cells(column.labels)])
            for column, delimiter in zip(self.columns, delimiters, strict=True)
        }

    @cached_property
    def _line_dtype(self) -> np.dtype[np.void]:
        return np.dtype([(name, cells.dtype) for name, cells in self._csv_cells_by_column.items()])

    def _generate_code_chunks(self, rows_per_chunk: int) -> Iterator[ByteArray]:
        for audience, packed_reports in self.reports.packed.items():
            for start in range(0, len(packed_reports), rows_per_chunk):
                yield self._unpack_codes(audience, packed_reports[start : start + rows_per_chunk])

    def _unpack_codes(self, audience: str, packed_reports: ByteArray) -> ByteArray:
        """Return the option codes of `packed_reports`, with one column for each of `columns`."""
        codes = np.empty((len(packed_reports), len(self.columns)), np.uint8, order="F")
        codes[:, 0] = self._audiences.index(audience)
        for column_index, variable in enumerate(self.variables, start=1):
            codes[:, column_index] = unpack_item_options(
                self.reports.instrument, packed_reports, variable.index
            ).argmax(1)
        if self.reports.simulated:
            codes[:, -1] = NO_YES_LABELS.index("Yes")
        return codes


def _encode_csv_cells(labels: tuple[str, ...]) -> list[bytes]:
    """Return each of `labels` as a CSV cell. This relies on labels having no line breaks."""
    return encode_csv(pd.DataFrame({"label": labels})).splitlines()[1:]
