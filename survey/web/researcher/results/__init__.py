"""The dashboard, the analysis pages, the printable report and downloads."""
