"""The base of the exceptions. The class of each reason is generated from errors.proto."""

from collections.abc import Mapping


class BorrowserError(Exception):
    """`reason` is for programs, `message` for people, and `metadata` has the reason's details."""

    reason = "UNSPECIFIED"

    def __init__(self, message: str, metadata: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.metadata = dict(metadata or {})

    def __str__(self) -> str:
        return f"{self.message} [{self.reason}]"


class BorrowEndedError(BorrowserError):
    """Something else ended the borrow first. Metadata: `end_cause`, `outcome`."""

    reason = "BORROW_ENDED"


class CheckFailedError(BorrowserError):
    """The state that the borrow left is not signed in. Metadata: `outcome`."""

    reason = "CHECK_FAILED"


def error_for(
    reason: str, message: str, metadata: Mapping[str, str] | None = None
) -> BorrowserError:
    """A reason from a newer server has no class of its own, and gets the base."""
    kinds = (kind for kind in BorrowserError.__subclasses__() if kind.reason == reason)
    error = next(kinds, BorrowserError)(message, metadata)
    error.reason = reason
    return error
