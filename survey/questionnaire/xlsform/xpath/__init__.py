"""Parse the XPath expressions of an XLSForm, and convert those that a survey can express."""
