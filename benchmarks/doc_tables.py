"""The Markdown tables that benchmarks write into the docs."""

import re
from collections.abc import Sequence


def markdown_table(headings: Sequence[str], lines: list[list[str]]) -> str:
    rows = ["| " + " | ".join(cells) + " |" for cells in (headings, *lines)]
    return "\n".join([rows[0], "|---" * len(headings) + "|", *rows[1:], ""])


def replace_tables(script: str, text: str, by_name: dict[str, str]) -> str:
    """Each table stands between a comment that names the script and the table, and `end`."""
    table = rf"(<!-- benchmarks/{script}: (\w+) -->\n).*?(<!-- end -->)"
    return re.sub(table, lambda match: match[1] + by_name[match[2]] + match[3], text, flags=re.S)
