"""The respondent app. It has no session, sets no cookie and logs no request."""
