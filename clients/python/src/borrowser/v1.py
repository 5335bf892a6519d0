"""Every message and enum of the API, as proto/borrowser/v1 documents them."""

from pathlib import Path

# The descriptor refers to these, and importing them puts them in the pool.
import google.protobuf.duration_pb2
import google.protobuf.timestamp_pb2  # noqa: F401
from google.protobuf import descriptor_pool
from google.protobuf.internal import builder

DESCRIPTOR = descriptor_pool.Default().AddSerializedFile(
    Path(__file__).with_suffix(".binpb").read_bytes()
)
builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
