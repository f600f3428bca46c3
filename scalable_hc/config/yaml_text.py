"""YAML in and out, within the stated limits and with each key's line."""

import io
from typing import Any, NamedTuple

from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from scalable_hc import limits
from scalable_hc.errors import ConfigError

Key = tuple[str, ...]


class Document(NamedTuple):
    """What a YAML text holds, and the line on which each of its keys stands."""

    value: Any
    lines: dict[Key, int]


def parse(source: bytes | str, origin: str) -> Document:
    """Load one YAML document. Messages begin with `origin` and never quote the text."""
    if len(source) > limits.CONFIG_BYTES:
        raise ConfigError(f"{origin} is over the limit of {limits.CONFIG_BYTES:,} bytes.")
    # A loader remembers a %YAML header, so each document gets its own.
    loader = YAML(typ="safe", pure=True)
    loader.max_depth = limits.CONFIG_DEPTH
    try:
        root = loader.compose(source)
        lines = _key_lines(root, origin)
        return Document(root and loader.constructor.construct_document(root), lines)
    except ConfigError:
        raise
    except MarkedYAMLError as error:
        raise ConfigError(_syntax_message(error, origin)) from None
    except (YAMLError, ValueError, TypeError) as error:
        cause = str(error).splitlines()[0]
        raise ConfigError(f"{origin} is not valid YAML in UTF-8 or UTF-16: {cause}") from None


def _syntax_message(error: MarkedYAMLError, origin: str) -> str:
    where = f"{origin}, line {error.problem_mark.line + 1}" if error.problem_mark else origin
    if "depth" in str(error.problem):
        return f"{where}: nested deeper than the limit of {limits.CONFIG_DEPTH} levels."
    return (
        f"{where}: not valid YAML: {error.problem}. Indent with spaces, and put quotes around "
        "values that start with *, >, ! or =."
    )


def _key_lines(root: Any, origin: str) -> dict[Key, int]:
    """Walk the document as its aliases would expand, which can be far more than its bytes."""
    lines: dict[Key, int] = {}
    waiting: list[tuple[Any, Key, int]] = [(root, (), 0)]
    walked = 0
    while waiting:
        node, key, depth = waiting.pop()
        walked += 1
        if walked + len(waiting) > limits.CONFIG_VALUES or depth > limits.CONFIG_DEPTH:
            raise ConfigError(
                f"{origin} expands past the limit of {limits.CONFIG_VALUES:,} values or "
                f"{limits.CONFIG_DEPTH} levels."
            )
        if isinstance(node, SequenceNode):
            waiting += [(item, (*key, str(n)), depth + 1) for n, item in enumerate(node.value)]
        elif isinstance(node, MappingNode):
            for name, item in node.value:
                line = name.start_mark.line + 1
                if not isinstance(name.value, str) or name.value == "<<":
                    raise ConfigError(f"{origin}, line {line}: write each key out by name.")
                inner = (*key, name.value)
                if inner in lines:
                    raise ConfigError(
                        f"{origin}, line {line}: {'.'.join(inner)} is already set on line "
                        f"{lines[inner]}. Keep one of the two."
                    )
                lines[inner] = line
                waiting.append((item, inner, depth + 1))
    return lines


def dump(value: Any) -> str:
    """Return YAML that `parse` reads back as `value`, with keys in their given order."""
    writer = YAML(typ="safe", pure=True)
    writer.default_flow_style = False
    writer.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    writer.dump(value, text)
    return text.getvalue()
