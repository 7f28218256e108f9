"""Which of a model's classes a data set means by a name or a number."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from inferd.errors import excerpt
from inferd.util.spelling import nearest

_BACKGROUND = ("background", "unlabeled", "unlabelled")


def is_number(name: str) -> bool:
    return name.isascii() and name.isdigit() and len(name) < 10


def folded(name: str) -> str:
    """A name without what a file system or a habit changes: `Traffic_Light` is `traffic light`."""
    return re.sub(r"[\s_/-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def short_label(label: str) -> str:
    """ImageNet's labels run on with synonyms."""
    return label.partition(", ")[0] if len(label) > 24 else label


class ClassNames:
    def __init__(self, labels: Sequence[str | None], count: int | None, wanted: Sequence[str] | None = None) -> None:
        """`count` is how many classes the model has, where that is known, and `wanted` is its entry's `classes`."""
        self.labels, self.count = labels, len(labels) or count
        self._whole: dict[str, list[int]] = defaultdict(list)
        self._synonyms: dict[str, list[int]] = defaultdict(list)  # "tench, Tinca tinca", "Ara macao (Scarlet Macaw)"
        for number, label in enumerate(labels):
            if label:
                self._whole[folded(label)].append(number)
                for synonym in re.split(r"[,()]", label):
                    self._synonyms[folded(synonym)].append(number)
        self.wanted = {number for name in wanted for number in self.meant(name)} if wanted else None

    def labelled(self, name: str) -> list[int]:
        """The classes that have this label. ImageNet has two cranes."""
        return self._whole.get(folded(name)) or self._synonyms.get(folded(name) or name) or []

    def meant(self, name: str) -> list[int]:
        """The classes that a label or a class number names. A label wins, even one made of digits."""
        if (numbers := self.labelled(name)) or not is_number(name):
            return numbers
        return [int(name)] if self.has(int(name)) else []

    def reported(self, numbers: Sequence[int]) -> list[int]:
        return [number for number in numbers if self.wanted is None or number in self.wanted]

    def has(self, number: int) -> bool:
        return number >= 0 and (self.count is None or number < self.count)

    def objects(self) -> list[int]:
        """The classes that are something: neither the background nor a gap in the numbering."""
        return [number for number, label in enumerate(self.labels) if label and folded(label) not in _BACKGROUND]

    def label(self, number: int) -> str:
        return (self.labels[number] if 0 <= number < len(self.labels) else None) or str(number)

    def unknown(self, names: Sequence[str], most: int = 20) -> str:
        """A sentence that names what the model has no class for, with the fix."""

        def hinted(name: str) -> str:
            close = None if is_number(name) else nearest(name, filter(None, self.labels), 0.75)
            return excerpt(name) + (f" (did you mean {close!r}?)" if close else "")

        listed = ", ".join(map(hinted, names[:most])) + f" and {len(names) - most} more" * (len(names) > most)
        if all(map(is_number, names)):
            fix = f"Its class numbers run from 0 to {(self.count or 1) - 1}"
        elif not self.labels:
            fix = "It has no labels: give `--labels`, or use class numbers"
        else:
            fix = "Use the model's labels or class numbers"
        return f"The model has no class for {listed}. {fix}."
