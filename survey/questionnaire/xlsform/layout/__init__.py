"""Convert an XLSForm's groups, notes and tables into sections, texts and grids."""
