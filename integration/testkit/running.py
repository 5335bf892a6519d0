"""The life cycle that every kind of deployment has."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Self


class Running(ABC):
    """A context manager that undoes what `_set_up` has put on `_cleanup`, also if that fails."""

    def __init__(self) -> None:
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with self._cleanup as cleanup:
            self._set_up()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @abstractmethod
    def _set_up(self) -> None: ...
