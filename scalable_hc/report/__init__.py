"""The HTML page and its figures. It shows saved results and does no clustering."""
