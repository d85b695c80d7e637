"""The survey builder: the pages that edit a survey."""
