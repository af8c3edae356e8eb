"""The troubleshooting page quotes only messages that the product has."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.launcher

REPO = Path(__file__).resolve().parents[3]
LITERALS = re.compile(r'(?:"(?:[^"\\\n]|\\.)*"\s*)+')


def texts_of_the_product():
    """Each string of the source, with neighbouring literals joined as the compiler does."""
    for directory in ("launcher", "spank", "include"):
        for path in (REPO / directory).rglob("*.[ch]pp"):
            for literals in LITERALS.findall(path.read_text()):
                yield re.sub(r'"\s*"', "", literals)


def test_each_quoted_message_is_in_the_source():
    page = (REPO / "docs/troubleshooting.md").read_text()
    tables = re.findall(r"^\| Message \|.*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    quoted = [row.split("`")[1] for table in tables for row in table.splitlines()]
    assert len(quoted) > 20
    texts = "\n".join(texts_of_the_product())
    patterns = {text: ".*".join(map(re.escape, text.split("…"))) for text in quoted}
    assert [text for text, pattern in patterns.items() if not re.search(pattern, texts)] == []
