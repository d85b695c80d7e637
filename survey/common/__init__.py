"""Small modules shared by several layers, with no dependency on surveys or storage."""
