"""Borrow a signed-in Chromium from Borrowser.

with borrowser.Client().borrow("acme", persist=True) as loan:
    drive(loan.cdp_url)
"""

from importlib import import_module
from typing import TYPE_CHECKING

from borrowser._errors import BorrowEndedError as BorrowEndedError
from borrowser._errors import BorrowserError as BorrowserError
from borrowser._errors import CheckFailedError as CheckFailedError
from borrowser._reasons import *  # noqa: F403

if TYPE_CHECKING:
    from borrowser import v1 as v1
    from borrowser._async_client import AsyncClient as AsyncClient
    from borrowser._client import Client as Client
    from borrowser._loan import AsyncLoan as AsyncLoan
    from borrowser._loan import Loan as Loan
else:
    # Loaded on first use: pytest imports this package in every run, and gRPC is slow to import.
    _LAZY = {
        "AsyncClient": "_async_client",
        "AsyncLoan": "_loan",
        "Client": "_client",
        "Loan": "_loan",
    }

    def __getattr__(name: str) -> object:
        if name == "v1":
            return import_module("borrowser.v1")
        if name not in _LAZY:
            raise AttributeError(f"module 'borrowser' has no attribute {name!r}")
        return getattr(import_module(f"borrowser.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY, "v1"})
