"""Encode labelled reports as Stata and SPSS files. Both writers need all rows in memory."""

import io
import tempfile
from pathlib import Path

from survey.errors import SurveyError
from survey.exports.labelled_dataset import LabelledDataset
from survey.exports.variable_names import count_utf8_bytes, truncate_labels
from survey.exports.zip_writer import FIXED_TIMESTAMP

# Both formats require a creation time. Use the zip file's fixed timestamp.
SPSS_TIMESTAMP_SLICE = slice(92, 109)
FIXED_SPSS_TIMESTAMP = b"01 Jan 8000:00:00"
# SPSS's limit for a value label. It also keeps the longest option list within pandas' limit of
# 32,000 for the value labels of one Stata variable.
MAX_LABEL_BYTES = 120
MAX_STATA_TITLE_LENGTH, MAX_SPSS_TITLE_BYTES = 80, 255


def encode_stata_file(dataset: LabelledDataset) -> bytes:
    """Return `dataset` as a Stata .dta file."""
    titles = truncate_labels(
        [column.title for column in dataset.columns], MAX_STATA_TITLE_LENGTH, len
    )
    buffer = io.BytesIO()
    frame = dataset.to_dataframe()
    frame.to_stata(
        buffer,
        # The first format version that supports Unicode (Stata 14).
        version=118,
        write_index=False,
        time_stamp=FIXED_TIMESTAMP,
        data_label=_format_file_label(dataset),
        variable_labels=dict(zip(frame.columns, titles, strict=True)),
        value_labels=dict(_build_value_labels(dataset).items()),
    )
    return buffer.getvalue()


def encode_spss_file(dataset: LabelledDataset) -> bytes:
    """Return `dataset` as an SPSS .sav file. Raise SurveyError if it cannot be written."""
    import pyreadstat

    titles = truncate_labels(
        [column.title for column in dataset.columns], MAX_SPSS_TITLE_BYTES, count_utf8_bytes
    )
    frame = dataset.to_dataframe()
    # pyreadstat writes only to a path. Other users cannot read the temporary directory, but it
    # is not deleted if the process is killed.
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "labelled.sav")
        try:
            pyreadstat.write_sav(
                frame,
                path,
                file_label=_format_file_label(dataset),
                column_labels=dict(zip(frame.columns, titles, strict=True)),
                row_compress=True,
                variable_value_labels=_build_value_labels(dataset),
                variable_measure=dict.fromkeys(frame.columns, "nominal"),
                variable_format=dict.fromkeys(frame.columns, "F3.0"),
            )
        except pyreadstat.ReadstatError as error:
            raise SurveyError(
                f"The SPSS file could not be written ({error}). "
                "The disk for temporary files may be full."
            ) from None
        content = bytearray(path.read_bytes())
    # pyreadstat always writes the current time, so overwrite it in the header.
    content[SPSS_TIMESTAMP_SLICE] = FIXED_SPSS_TIMESTAMP
    return bytes(content)


def _format_file_label(dataset: LabelledDataset) -> str:
    """Return the file label, which must fit SPSS's limit of 64 bytes."""
    prefix = "SIMULATED noisy" if dataset.reports.simulated else "Noisy"
    kind = "background reports" if dataset.reports.instrument.design.counted_items else "reports"
    return f"{prefix} {kind}, not answers. See README.txt."


def _build_value_labels(dataset: LabelledDataset) -> dict[str, dict[float, str]]:
    return {
        column.name: dict(
            enumerate(truncate_labels(column.labels, MAX_LABEL_BYTES, count_utf8_bytes))
        )
        for column in dataset.columns
    }
