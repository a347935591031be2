"""Importing what an optional module needs."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def extra(name: str) -> Iterator[None]:
    """Turn a failed import into an error that has the install line."""
    try:
        yield
    except ImportError as error:
        raise ImportError(
            f"normeq.{name} needs packages that are missing ({error}). "
            f'In the checkout of normeq, run: pip install ".[{name}]"'
        ) from error
