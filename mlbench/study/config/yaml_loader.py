"""Load YAML in which an unquoted value means what it means in an override.

YAML 1.1 reads `1:3` as 63, `010` as 8 and `no` as false. Here each of them is a string.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from mlbench.errors import InputError
from mlbench.study.config.limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_NODE_COUNT, validate_bracket_depth

_TAG_PREFIX = "tag:yaml.org,2002:"
_DIGITS = r"[0-9](?:_?[0-9])*"
_SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9](?:_?[0-9])*|0x[0-9a-fA-F]+)",
    "float": rf"[-+]?(?:(?:{_DIGITS}\.(?:{_DIGITS})?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?"
    rf"|{_DIGITS}[eE][-+]?[0-9]+|\.(?:inf|Inf|INF))|\.(?:nan|NaN|NAN)",
    "merge": r"<<",
}
_ALLOWED_TAGS = {_TAG_PREFIX + name for name in (*_SCALAR_PATTERNS, "str", "seq", "map")}


class _ConfigLoader(yaml.SafeLoader):
    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text)
        self._path = path
        self._depth = 0
        self._node_count = 0

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        # The scanner reads ahead of the composer, in time quadratic in the depth.
        self._validate_size(self.flow_level)
        super().fetch_flow_collection_start(token_class)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        self._validate_size(self._depth)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def validate_node(self, node: yaml.Node, depth: int = 1) -> None:
        """Check the tree with its aliases expanded, where a cycle has unbounded depth."""
        self._node_count += 1
        self._validate_size(depth)
        location = f"{self._path}, line {node.start_mark.line + 1}"
        if node.tag not in _ALLOWED_TAGS:
            raise InputError(f"{location} has the unsupported tag {node.tag}. Remove the tag.")
        if isinstance(node, yaml.ScalarNode):
            self._node_count += len(node.value) // 100  # aliases of a long string also expand
            if "${" in node.value:
                validate_bracket_depth(node.value, location)
        elif isinstance(node, yaml.SequenceNode):
            for child in node.value:
                self.validate_node(child, depth + 1)
        else:
            keys = set()
            for key, child in node.value:
                self.validate_node(key, depth + 1)
                self.validate_node(child, depth + 1)
                if isinstance(key, yaml.ScalarNode):
                    if key.value in keys:
                        raise yaml.MarkedYAMLError(None, None, f"duplicate key {key.value}", key.start_mark)
                    keys.add(key.value)

    def _validate_size(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(
                f"{self._path} nests values more than {MAX_DEPTH} levels deep, or has a cyclic alias. "
                "Flatten the value."
            )
        if self._node_count > MAX_NODE_COUNT:
            raise InputError(
                f"{self._path} has more than {MAX_NODE_COUNT:,} values with its aliases expanded. "
                "Remove nested aliases, or split the study."
            )


class _ConfigDumper(yaml.SafeDumper):
    """Quotes each string that either YAML 1.1 or `_ConfigLoader` would read as another type."""


_ConfigLoader.yaml_implicit_resolvers = {}
for _name, _pattern in _SCALAR_PATTERNS.items():
    for _class in (_ConfigLoader, _ConfigDumper):
        _class.add_implicit_resolver(_TAG_PREFIX + _name, re.compile(rf"(?:{_pattern})\Z"), None)


def load_yaml(path: Path) -> tuple[Any, str]:
    """Return the file's value and its text. A top-level `name` is a string, so that 1.10 stays as typed."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes. Split the study.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        loader = _ConfigLoader(text, path)
        root = loader.get_single_node()
        if root is None:
            return None, text
        loader.validate_node(root)
        if isinstance(root, yaml.MappingNode):
            loader.flatten_mapping(root)
            for index, (key, node) in enumerate(root.value):
                if (
                    key.value == "name"
                    and isinstance(node, yaml.ScalarNode)
                    and node.tag != _TAG_PREFIX + "null"
                ):
                    root.value[index] = key, yaml.ScalarNode(_TAG_PREFIX + "str", node.value)
        return loader.construct_document(root), text
    except InputError:
        raise
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{path}{line} is not valid YAML: {error.problem}. Check indents and quotes."
        ) from None
    except (
        yaml.YAMLError,
        ValueError,
        LookupError,
    ) as error:  # the last two: a value that contradicts its tag
        raise InputError(f"{path} is not valid YAML: {str(error).partition('\n')[0]}.") from None


def dump_yaml(documents: list[dict[str, Any]]) -> str:
    """Serialize `documents` so that `load_yaml` reads each one back unchanged."""
    return yaml.dump_all(documents, Dumper=_ConfigDumper, sort_keys=False, allow_unicode=True)
