"""Names and values as DuckDB's SQL writes them."""

from collections.abc import Iterable


def quoted_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def quoted_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted_list(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(quoted_text, texts))}]"
