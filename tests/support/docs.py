import re

from tests.support.data import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(text):
    """The language and the content of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def examples(name, language):
    """The fenced blocks of a page under docs/."""
    return [text for its_language, text in blocks(page(name)) if its_language == language]
