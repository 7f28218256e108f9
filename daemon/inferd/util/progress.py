"""A progress bar on the terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(
    total: int | None, unit: str, *, transient: bool = False, shown: bool = True
) -> Iterator[Callable[[], None]]:
    """Gives the function that counts one more done. Nothing is drawn unless stderr is a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, transient=transient) as progress:
        task = progress.add_task(escape(unit), total=total)
        yield lambda: progress.advance(task)
