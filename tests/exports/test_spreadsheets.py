import io

import numpy as np
import pandas as pd

from survey.exports.spreadsheets import encode_csv, encode_workbook
from survey.tabular.workbook_reader import read_worksheets


def test_encode_csv_escapes_formulas_and_preserves_unicode_and_numbers():
    table = pd.DataFrame({"option": ["Sí", "=1+1", "@me", "-3", "a,b"], "unbiased": -0.04})
    content = encode_csv(table)
    assert content.startswith(b"\xef\xbb\xbfoption,")
    decoded_table = pd.read_csv(io.BytesIO(content))
    assert list(decoded_table["option"]) == ["Sí", "'=1+1", "'@me", "-3", "a,b"]
    assert list(decoded_table["unbiased"]) == [-0.04] * 5


def test_encode_workbook_writes_formulas_as_text():
    content = encode_workbook(
        {"One": pd.DataFrame({"option": ["=1+1", "{=1}"], "share": [-0.04, np.nan]})}
    )
    rows = read_worksheets(content, "x.xlsx")["One"]
    assert rows == [["option", "share"], ["=1+1", -0.04], ["{=1}", ""]]
