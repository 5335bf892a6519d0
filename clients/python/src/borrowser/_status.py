"""From the API's two forms of failure to exceptions."""

from typing import Any

import grpc

from borrowser import v1
from borrowser._errors import BorrowserError, error_for
from borrowser._reasons import InvalidArgumentError, PayloadTooLargeError, UnavailableError


def from_failure(failure: v1.Failure) -> BorrowserError:
    return error_for(word(failure, "reason").upper(), failure.message)


def word(message: v1.Failure | v1.Borrow, field: str) -> str:
    """An enum field as the command line prints it, such as `signed_out`."""
    enum, number = message.DESCRIPTOR.fields_by_name[field].enum_type, getattr(message, field)
    assert enum is not None
    if number not in enum.values_by_number:
        return str(number)
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return str(enum.values_by_number[number].name.removeprefix(prefix).lower())


def from_status(status: grpc.RpcError, server: str) -> BorrowserError:
    # Only a call that fails pays for these imports.
    from google.rpc.error_details_pb2 import ErrorInfo  # type: ignore[import-untyped]
    from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

    text, info = status.details() or status.code().name, ErrorInfo()
    trailers: Any = status.trailing_metadata() or ()
    for detail in Status.FromString(dict(trailers).get("grpc-status-details-bin", b"")).details:
        if detail.Unpack(info) and info.domain == "borrowser":
            return error_for(info.reason, text, info.metadata)

    # No service wrote this status: it is the transport's, or a proxy's.
    match status.code():
        case grpc.StatusCode.UNIMPLEMENTED:
            return InvalidArgumentError(f"{server} does not offer that call; use a harness's URL")
        case grpc.StatusCode.OUT_OF_RANGE:
            return PayloadTooLargeError(f"{text}; send smaller messages")
        case _:
            return UnavailableError(
                f"the connection to {server} failed ({text}); check that the server is up"
            )
