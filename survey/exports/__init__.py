"""Write reports and results as archives, spreadsheets, and Stata and SPSS files."""
