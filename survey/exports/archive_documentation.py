"""Generate an archive's README, R script and labelled files, for use without this package."""

import textwrap
from collections.abc import Iterator, Sequence

import jinja2
import numpy as np
import pandas as pd

from survey.analysis.estimation.joint_distribution import JointReportDistribution
from survey.analysis.reports import Reports
from survey.common.resource_paths import TEMPLATES_DIRECTORY
from survey.exports.labelled_dataset import SIMULATED_FIELD_NAME, LabelledDataset
from survey.exports.spreadsheets import encode_csv
from survey.exports.stata_spss_writer import encode_spss_file, encode_stata_file
from survey.exports.zip_writer import ZipEntry
from survey.questionnaire.instrument import structural_zeros
from survey.questionnaire.instrument.instrument import Instrument

# Stata and SPSS files are built in memory, and pyreadstat blocks other threads while it writes.
MAX_STATA_SPSS_CELLS = 5_000_000
# labelled.csv is streamed, so this limit bounds the running time, not the memory.
MAX_CSV_BYTES = 500_000_000
SIMULATED_DATA_NOTICE = (
    "SIMULATED DATA. These reports were made up by a computer. Nobody gave them."
)
README_LINE_LENGTH = 88


def generate_supplementary_files(reports: Reports, notes: Sequence[str]) -> Iterator[ZipEntry]:
    """Yield each supplementary file of the archive, building it only when it is requested."""
    dataset = LabelledDataset(reports)
    yield "README.txt", [_render_readme(dataset, notes).encode()]
    yield (
        "estimates.R",
        [
            encode_source_with_simulation_notice(
                _render_template("estimates.R", reports.instrument), reports
            )
        ],
    )
    yield "columns.csv", [encode_csv_with_simulation_flag(_build_columns_table(dataset), reports)]
    if reports.instrument.blocks:
        yield (
            "ties.csv",
            [encode_csv_with_simulation_flag(_build_ties_table(reports.instrument), reports)],
        )
    if _is_within_csv_limit(dataset):
        yield "labelled.csv", dataset.stream_csv()
    if _is_within_stata_spss_limit(dataset):
        yield "labelled.dta", [encode_stata_file(dataset)]
        yield "labelled.sav", [encode_spss_file(dataset)]


def encode_source_with_simulation_notice(text: str, reports: Reports) -> bytes:
    """Encode the TOML or R source `text`, with a leading comment if `reports` are simulated."""
    return (f"# {SIMULATED_DATA_NOTICE}\n\n{text}" if reports.simulated else text).encode()


def encode_csv_with_simulation_flag(table: pd.DataFrame, reports: Reports) -> bytes:
    """Encode `table` as CSV, with a `simulated` column if `reports` are simulated."""
    return encode_csv(table.assign(**{SIMULATED_FIELD_NAME: "Yes"}) if reports.simulated else table)


def _is_within_csv_limit(dataset: LabelledDataset) -> bool:
    return dataset.max_csv_bytes <= MAX_CSV_BYTES


def _is_within_stata_spss_limit(dataset: LabelledDataset) -> bool:
    return dataset.cell_count <= MAX_STATA_SPSS_CELLS


def _build_columns_table(dataset: LabelledDataset) -> pd.DataFrame:
    """Return columns.csv, which has one row for each row of the codebook.

    It has the additional metadata that estimates.R and the labelled files need.
    """
    instrument = dataset.reports.instrument
    rows = []
    for variable, item in zip(instrument.variables, instrument.design.items, strict=True):
        is_counted = variable.index in instrument.noise_model.counted_item_indices
        kinds = ["grid point" if variable.is_rounded else "answer"] * len(variable.answer_labels)
        nonresponse_kind = "unknown" if variable.has_unknown_category else "non-answer"
        kinds += [nonresponse_kind] * len(variable.nonresponse_options)
        rows += [
            {
                "column": "" if is_counted else f"{item.name}.{code}",
                "item": item.name,
                "set_size": 1 if is_counted else item.size,
                "kind": kind,
                "labelled_column": dataset.column_name_by_variable.get(variable.name, ""),
                "code": code,
            }
            for code, kind in enumerate(kinds)
        ]
    return pd.DataFrame(rows)


def _build_ties_table(instrument: Instrument) -> pd.DataFrame:
    """Return ties.csv: the joint report distribution of each block.

    A cell is written as its option codes, in the order of the `items` column.
    """
    tables = []
    for block in instrument.blocks:
        variables = [instrument.variables[index] for index in block]
        distribution = JointReportDistribution(instrument.noise_model, block)
        cells = np.array([" ".join(map(str, codes)) for codes in np.ndindex(distribution.shape)])
        feasible_mask = structural_zeros.compute_feasible_cell_mask(
            instrument.guarantees, variables
        ).ravel()
        cell_pairs = pd.MultiIndex.from_product(
            [cells[feasible_mask], cells], names=["true", "reported"]
        )
        table = cell_pairs.to_frame(index=False).assign(
            chance=distribution.inclusion_probabilities[:, feasible_mask].T.ravel()
        )
        table.insert(0, "items", " ".join(variable.name for variable in variables))
        tables.append(table)
    return pd.concat(tables)


def _render_readme(dataset: LabelledDataset, notes: Sequence[str]) -> str:
    reports = dataset.reports
    instrument = dataset.reports.instrument
    opening_paragraphs = [SIMULATED_DATA_NOTICE] if reports.simulated else []
    opening_paragraphs += [
        instrument.survey.title,
        f"Noisy reports in this archive: {len(reports):,}.",
    ]
    result_warnings = [
        variable.result_warning for variable in instrument.variables if variable.result_warning
    ]
    if instrument.design.counted_items:
        notes = [*notes, *reports.counts().list_count_notes()]
    if instrument.design.step is None:
        budget_statement = (
            "This survey stays within its budget, so here each item's noise is independent."
        )
    else:
        budget_statement = (
            f"This survey's budget (epsilon = {instrument.design.budget:g}) does tie them."
        )
    return _render_template(
        "README.txt",
        instrument,
        opening=_wrap_paragraphs([*opening_paragraphs, *dict.fromkeys([*notes, *result_warnings])]),
        budget=budget_statement,
        left_out=_wrap_paragraphs(list(_describe_omissions(dataset)) or ["Nothing is left out."]),
    )


def _describe_omissions(dataset: LabelledDataset) -> Iterator[str]:
    """Yield a README paragraph for each omission from the labelled files."""
    instrument = dataset.reports.instrument
    counted_indices = instrument.noise_model.counted_item_indices
    if counted_names := [instrument.variables[index].name for index in sorted(counted_indices)]:
        yield (
            "The trustee counts these protected items, so they have no labelled column and are "
            f"only in counts.csv: {', '.join(counted_names)}."
        )
    if subset_item_names := [
        variable.name
        for variable in instrument.variables
        if instrument.design.items[variable.index].size > 1
    ]:
        yield (
            "A report holds several options of these items, so they have no labelled column "
            f"and are only in reports.csv: {', '.join(subset_item_names)}."
        )
    if not _is_within_stata_spss_limit(dataset):
        yield (
            "labelled.dta and labelled.sav are left out. "
            f"They would have {dataset.cell_count:,} cells, "
            f"and the limit is {MAX_STATA_SPSS_CELLS:,}. "
            "Stata and SPSS can import a CSV file instead."
        )
    if not _is_within_csv_limit(dataset):
        yield (
            f"labelled.csv is left out. It could take {dataset.max_csv_bytes // 10**6:,} MB, and "
            f"the limit is {MAX_CSV_BYTES // 10**6:,} MB. reports.csv holds every report."
        )


def _wrap_paragraphs(texts: Sequence[str]) -> str:
    return "\n\n".join(
        textwrap.fill(text, README_LINE_LENGTH, break_long_words=False) for text in texts
    )


def _render_template(filename: str, instrument: Instrument, **values: str) -> str:
    """Render an archive's text file. Lines that start with `#%` are Jinja statements."""
    template = jinja2.Template(
        (TEMPLATES_DIRECTORY / "archive" / filename).read_text(encoding="utf-8"),
        line_statement_prefix="#%",
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    has_trustee = bool(instrument.design.counted_items)
    text: str = template.render(has_trustee=has_trustee, **values)
    return text
