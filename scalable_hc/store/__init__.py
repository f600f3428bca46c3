"""The store: run folders, CURRENT, and the saved formats."""
