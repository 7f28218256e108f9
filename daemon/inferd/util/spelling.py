"""What somebody probably meant by a name that is not known."""

import difflib
from collections.abc import Iterable


def nearest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    """The choice that `word` is most likely a slip for. With a `likeness` of 0, any choice will do."""
    word, by_lower = word[:80].lower(), {choice.lower(): choice for choice in choices}
    # A key may lack its unit, and an ImageNet label runs on with synonyms. Either makes the whole a poor match.
    unfinished = [choice for choice in by_lower if choice.startswith((f"{word}_", f"{word},"))]
    close = unfinished[:1] or difflib.get_close_matches(word, by_lower, 1, likeness)
    return by_lower[close[0]] if close else None


def suggestion(word: str, choices: Iterable[str], if_none: str = "There are none.") -> str:
    """The last sentence of a message about an unknown name."""
    choices = list(choices)
    if close := nearest(word, choices):
        return f"Did you mean `{close}`?"
    return f"Use one of: {', '.join(choices[:30])}." if choices else if_none
