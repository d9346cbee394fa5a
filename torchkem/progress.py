"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(shown: bool, label: str, total_bytes: int | None) -> Iterator[Callable[[int], object]]:
    """Gives the function that advances it by so many bytes."""
    if not shown or sys.stderr is None:
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=label, total=total_bytes, unit="B", unit_scale=True) as bar:
        yield bar.update
