"""The steps that commands share. None of them is a command, and users import none."""
