"""Finds the elements that a style sheet's rules apply to, in bounded time.

The parser's own matching backtracks, so a crafted selector such as `p div div div ...` would keep
it busy for hours. It is therefore only asked about one compound selector, such as `div.note`, at a
time, and the combinators between them are followed here.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from selectolax.lexbor import LexborHTMLParser, LexborNode, SelectolaxError

from textknn.readers.documents.css import Declarations

# A compound selector, and the combinator after it.
_STEP = re.compile(r"((?:\[[^\]]*\]|\([^()]*\)|\\.|[^\s>+~\[(])+)\s*([>+~]?)\s*")
_NESTED = re.compile(r":has\(|\([^)]*[\s>~(]", re.IGNORECASE)
_STEPS_PER_PAGE = 2_000_000


class RuleMatcher:
    """Applies the rules of one page, until it has done a fixed amount of work."""

    def __init__(self, rules: list[tuple[str, Declarations]]) -> None:
        self._rules = [(_STEP.findall(s), found) for s, found in rules if not _NESTED.search(s)]
        self._steps_left = _STEPS_PER_PAGE

    def declarations(self, tree: LexborHTMLParser, tags: int) -> dict[int, list[Any]]:
        """The declarations of each element, by its `mem_id`. `tags` is the size of the tree."""
        found: dict[int, list[Any]] = defaultdict(list)
        matches: dict[str, dict[int, LexborNode]] = {}
        for steps, declarations in self._rules:
            for compound, _ in steps:
                if compound not in matches:
                    matches[compound] = self._select(tree, tags, compound)
            sets = [(matches[compound], combinator) for compound, combinator in reversed(steps)]
            if sets and all(nodes for nodes, _ in sets) and self._steps_left > 0:
                for mem_id, node in sets[0][0].items():
                    self._steps_left -= len(declarations)
                    if self._is_placed(node, sets[1:]):
                        found[mem_id] += declarations
        return found

    def _select(self, tree: LexborHTMLParser, tags: int, compound: str) -> dict[int, LexborNode]:
        # A selector such as `:nth-child(2)` counts the siblings of every element.
        may_count_siblings = "-" in compound.partition(":")[2]
        self._steps_left -= tags // 10 + (tags**2 // 200 if may_count_siblings else 0)
        try:
            nodes = tree.css(compound) if self._steps_left > 0 else []
        except SelectolaxError:
            return {}  # A browser also ignores a selector that it does not know.
        self._steps_left -= len(nodes)
        return {node.mem_id: node for node in nodes}

    def _is_placed(self, node: LexborNode, sets: list[tuple[dict[int, LexborNode], str]]) -> bool:
        """Goes leftwards through the selector, each time to the nearest element that fits."""
        for nodes, combinator in sets:
            related = (other for other in self._related(node, combinator) if other.mem_id in nodes)
            if (nearest := next(related, None)) is None:
                return False
            node = nearest
        return True

    def _related(self, start: LexborNode, combinator: str) -> Iterator[LexborNode]:
        direction = "prev" if combinator in ("+", "~") else "parent"
        node = getattr(start, direction)
        while node is not None and self._steps_left > 0:
            self._steps_left -= 1
            if node.is_element_node:
                yield node
                if combinator in (">", "+"):
                    return
            node = getattr(node, direction)
