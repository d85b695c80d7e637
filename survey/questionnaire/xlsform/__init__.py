"""Import XLSForm, the spreadsheet format of ODK and Kobo. The entry point is `importer.py`."""
