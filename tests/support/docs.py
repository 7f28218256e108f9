import re

from tests.support.data import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text()


def examples(name, language):
    """The fenced blocks of a page under docs/."""
    return re.findall(rf"^```{language}\n(.*?)^```$", page(name), re.DOTALL | re.MULTILINE)
