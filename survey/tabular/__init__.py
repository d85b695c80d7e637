"""Read CSV, Excel, Stata and SPSS files into tables, and parse their cells."""
