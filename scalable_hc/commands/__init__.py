"""The commands, a file for each. Those that write a run hold a `job`, and end in `finish`."""
