"""The commands, and the passes over a table that they share."""
