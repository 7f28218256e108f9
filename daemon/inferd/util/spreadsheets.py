"""Text on its way into a spreadsheet."""


def as_cell(text: str) -> str:
    """One that would be taken for a formula gets an apostrophe before it."""
    return f"'{text}" if text.lstrip(" ")[:1] in ("=", "+", "-", "@", "\t", "\r") else text
