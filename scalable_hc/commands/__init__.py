"""The commands, as Python functions: a file for each. What several of them do is in `steps/`."""
