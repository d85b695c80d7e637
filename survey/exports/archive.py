"""Write and read archives: zip files of reports, with the survey and design for reanalysis."""

import csv
import io
import json
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from survey.analysis.reports import Reports
from survey.common.array_types import ByteArray
from survey.errors import SurveyError
from survey.exports import zip_writer
from survey.exports.archive_documentation import (
    SIMULATED_DATA_NOTICE,
    encode_csv_with_simulation_flag,
    encode_source_with_simulation_notice,
    generate_supplementary_files,
)
from survey.exports.codebook import build_codebook, build_report_column_mask, list_report_columns
from survey.exports.labelled_dataset import SIMULATED_FIELD_NAME
from survey.exports.spreadsheets import escape_formula
from survey.exports.strata_counts import COUNTS_FILENAME, parse_counts_csv, stream_counts_csv
from survey.privacy.design import Design
from survey.questionnaire.files import format_survey_toml, parse_toml
from survey.questionnaire.instrument.design_json import build_design_json
from survey.questionnaire.instrument.instrument import Instrument
from survey.questionnaire.instrument.report_encoding import (
    compute_packed_report_size,
    has_valid_option_counts,
)
from survey.questionnaire.models.parsing import parse_survey
from survey.questionnaire.models.validators import MAX_SURVEY_FILE_BYTES

CHUNK_BYTES = 1 << 20
INVALID_REPORT_MESSAGE = "reports.csv contains a report that the design can't produce"


def stream_archive(reports: Reports, notes: Sequence[str] = ()) -> Iterator[bytes]:
    """Return the archive as an iterator of chunks, so that any number of reports can be streamed.

    Row order is preserved, so real reports must already be sorted. `notes` go at the top of the
    README.
    """
    chunks = zip_writer.stream_zip_file(
        chain(_generate_core_files(reports), generate_supplementary_files(reports, notes))
    )
    # An extra column would break the readers of reports.csv, so a zip comment marks simulated data.
    return (
        zip_writer.add_zip_comment(chunks, "reports.csv", SIMULATED_DATA_NOTICE)
        if reports.simulated
        else chunks
    )


def read_archive(path: Path) -> Reports:
    """Read the archive at `path`. Raise SurveyError if it is corrupt or inconsistent."""
    try:
        with zipfile.ZipFile(path) as archive:
            survey_toml = archive.open("survey.toml").read(MAX_SURVEY_FILE_BYTES)
            survey = parse_survey(_upgrade_survey_data(parse_toml(survey_toml, "survey.toml")))
            design_json = json.loads(archive.open("design.json").read(MAX_SURVEY_FILE_BYTES))
            instrument = Instrument(
                survey, Design.from_json(design_json), design_json["fingerprint"]
            )
            simulated = design_json.pop(SIMULATED_FIELD_NAME, False) is True
            if _serialize_design_without_values(
                _build_archived_design(instrument)
            ) != _serialize_design_without_values(design_json):
                raise ValueError("survey.toml and design.json don't belong together")
            with archive.open("reports.csv") as csv_file:
                reports = Reports(instrument, _parse_reports_csv(csv_file, instrument), simulated)
            if not instrument.design.counted_items:
                return reports
            if COUNTS_FILENAME not in archive.namelist():
                raise ValueError(f"the survey has a trustee, but {COUNTS_FILENAME} is missing.")
            with archive.open(COUNTS_FILENAME) as csv_file:
                return replace(reports, strata=parse_counts_csv(csv_file, reports))
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise SurveyError(f"{path.name} is damaged, or is not an archive of reports.") from None
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise SurveyError(
            f"{path.name} is not an archive of reports in the expected format: {error}"
        ) from None


def _upgrade_survey_data(data: dict[str, Any]) -> dict[str, Any]:
    """Return `data` in the current format. Version 0.1 scored every option of a scale."""
    questions = [
        {"unscored": [], **question} if question.get("type") == "scale" else question
        for question in data.get("questions", ())
    ]
    return data | {"questions": questions}


def _generate_core_files(reports: Reports) -> Iterator[zip_writer.ZipEntry]:
    """Yield the zip entries survey.toml, design.json, codebook.csv, reports.csv and counts.csv."""
    instrument = reports.instrument
    codebook = build_codebook(reports.instrument)
    simulation_flag = {SIMULATED_FIELD_NAME: True} if reports.simulated else {}
    yield (
        "survey.toml",
        [
            encode_source_with_simulation_notice(
                format_survey_toml(instrument.survey.resolve_defaults()), reports
            )
        ],
    )
    yield (
        "design.json",
        [json.dumps(simulation_flag | _build_archived_design(instrument), indent=1).encode()],
    )
    yield "codebook.csv", [encode_csv_with_simulation_flag(codebook, reports)]
    yield "reports.csv", _stream_reports_csv(reports)
    if instrument.design.counted_items:
        yield COUNTS_FILENAME, stream_counts_csv(reports)


def _build_archived_design(instrument: Instrument) -> dict[str, Any]:
    """Return the contents of design.json. With a trustee, it has their name, key and δ."""
    design_json = build_design_json(instrument)
    if instrument.design.counted_items:
        # The site's key is left out: nothing in an archive is encrypted.
        design_json |= instrument.survey.collection_mode.build_client_config(instrument.design, b"")
    return design_json


def _stream_reports_csv(reports: Reports) -> Iterator[bytes]:
    columns = list_report_columns(reports.instrument)
    column_mask = build_report_column_mask(reports.instrument)
    yield ",".join(["audience", *columns]).encode("utf-8-sig") + b"\n"
    rows_per_chunk = CHUNK_BYTES // max(len(column_mask), 1)
    for audience, rows in reports.packed.items():
        for start in range(0, len(rows), rows_per_chunk):
            chunk = rows[start : start + rows_per_chunk]
            bits = np.unpackbits(chunk, axis=1, count=len(column_mask))
            yield _encode_csv_lines(audience, bits if column_mask.all() else bits[:, column_mask])


def _serialize_design_without_values(design_json: dict[str, Any]) -> str:
    """Return `design_json` as canonical JSON, for comparison, without each item's `values`.

    A user may correct the values of a scale in survey.toml.
    """
    item_lists = {
        key: [{**item, "values": None} for item in design_json[key]]
        for key in design_json.keys() & {"items", "variables"}
    }
    return json.dumps(design_json | item_lists, sort_keys=True)


def _parse_reports_csv(csv_file: IO[bytes], instrument: Instrument) -> dict[str, ByteArray]:
    """Parse reports.csv into packed rows by audience. This is the inverse of `_encode_csv_lines`.

    Each line is an audience prefix followed by a suffix of fixed length.
    """
    column_mask = build_report_column_mask(instrument)
    width = int(column_mask.sum())
    suffix_length = 2 * width + 1
    audiences_by_prefix = {
        _encode_zero_line(name, width)[:-suffix_length]: name
        for name in ("", *instrument.survey.audiences)
    }
    packed: dict[str, bytearray] = defaultdict(bytearray)
    reader = io.BufferedReader(cast(io.RawIOBase, csv_file), CHUNK_BYTES)
    reader.readline()
    while lines := reader.readlines(CHUNK_BYTES):
        for prefix, audience_lines in groupby(lines, key=itemgetter(slice(-suffix_length))):
            line_bytes = np.frombuffer(b"".join(audience_lines), np.uint8).reshape(
                -1, len(prefix) + suffix_length
            )
            bits = _view_digit_pairs(line_bytes, width).astype(np.uint8) - np.uint8(ord("0"))
            if prefix not in audiences_by_prefix or bits.max(initial=0) > 1:
                raise ValueError(INVALID_REPORT_MESSAGE)
            if not column_mask.all():
                all_bits = np.zeros((len(bits), len(column_mask)), np.uint8)
                all_bits[:, column_mask] = bits
                bits = all_bits
            packed[audiences_by_prefix[prefix]] += np.packbits(bits, axis=1).tobytes()
    report_size = compute_packed_report_size(instrument)
    rows_by_audience = {
        name: np.frombuffer(buffer, np.uint8).reshape(-1, report_size)
        for name, buffer in packed.items()
    }
    if not all(
        has_valid_option_counts(instrument, audience_rows)
        for audience_rows in rows_by_audience.values()
    ):
        raise ValueError(INVALID_REPORT_MESSAGE)
    return rows_by_audience


def _encode_zero_line(audience: str, width: int) -> bytes:
    """Return the CSV line for `audience` with 0 in each of `width` option columns."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow([escape_formula(audience), *[0] * width])
    return line.getvalue().encode()


def _encode_csv_lines(audience: str, bits: ByteArray) -> bytes:
    """Return one CSV line for each row of `bits`.

    All lines have the same length, so they are built as one array.
    """
    lines = np.tile(
        np.frombuffer(_encode_zero_line(audience, bits.shape[1]), np.uint8), (len(bits), 1)
    )
    digit_pairs = _view_digit_pairs(lines, bits.shape[1])
    digit_pairs += bits
    return lines.tobytes()


def _view_digit_pairs(lines: ByteArray, width: int) -> NDArray[np.uint16]:
    """Return a uint16 view of the last `width` (digit, separator) byte pairs of each line.

    The digit is the low byte. This is faster than a strided view that skips the commas.
    """
    return lines[:, lines.shape[1] - 2 * width :].view("<u2")
