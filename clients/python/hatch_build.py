"""Generates the messages' descriptor, their types and the exception classes from the protos.

The package ships a descriptor and not protoc's Python, which would tie users to the protobuf
release that happened to build it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

if TYPE_CHECKING:
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

_HERE = Path(__file__).resolve().parent
_PROTOS = _HERE.parent.parent / "proto"
_PACKAGE = _HERE / "src" / "borrowser"
_IS_SDIST = (_HERE / "PKG-INFO").exists()  # It has the generated files, and no protos.
_HEADER = "# Generated from proto/borrowser/v1 by hatch_build.py.\n# ruff: noqa\n# fmt: off\n"


class Generate(BuildHookInterface):  # type: ignore[type-arg]
    def dependencies(self) -> list[str]:
        return [] if _IS_SDIST else ["grpcio-tools>=1.62"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if not _IS_SDIST:
            generate()


def generate() -> None:
    from google.protobuf.descriptor_pb2 import FileDescriptorSet

    sources = sorted(_PROTOS.glob("borrowser/v1/*.proto"))
    if not sources:
        raise FileNotFoundError(f"{_PROTOS} has no protos; build from a whole clone or the sdist")
    with tempfile.TemporaryDirectory() as folder:
        descriptors = Path(folder, "descriptors")
        flags = ["--include_imports", "--include_source_info", f"-o{descriptors}"]
        _protoc(f"-I{_PROTOS}", *flags, *map(str, sources))
        files = FileDescriptorSet.FromString(descriptors.read_bytes()).file
        ours = [file for file in files if file.package == "borrowser.v1"]
        imported = [file for file in files if file not in ours]
        merged = _merge(ours, imported)
        descriptors.write_bytes(FileDescriptorSet(file=[*imported, merged]).SerializeToString())
        _protoc(f"--descriptor_set_in={descriptors}", f"--pyi_out={folder}", merged.name)
        types = Path(folder, "borrowser", "v1_pb2.pyi").read_text()

    errors = next(file for file in ours if file.name.endswith("/errors.proto"))
    _write("v1.binpb", merged.SerializeToString())
    _write("v1.pyi", f"{_HEADER}# mypy: ignore-errors\n{types}".encode())
    _write("_reasons.py", _exception_classes(errors).encode())


def _protoc(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *arguments], check=True)


def _merge(
    ours: "list[FileDescriptorProto]", imported: "list[FileDescriptorProto]"
) -> "FileDescriptorProto":
    """One file, so that one module has every message."""
    merged = type(ours[0])(name="borrowser/v1.proto", package="borrowser.v1", syntax="proto3")
    merged.dependency.extend(file.name for file in imported)
    for file in ours:
        merged.message_type.extend(file.message_type)
        merged.enum_type.extend(file.enum_type)
        merged.service.extend(file.service)
    return merged


def _exception_classes(errors: "FileDescriptorProto") -> str:
    comments = {tuple(at.path): at.leading_comments for at in errors.source_code_info.location}
    place, reasons = next(e for e in enumerate(errors.enum_type) if e[1].name == "ErrorReason")
    names, source = [], f"{_HEADER}from borrowser._errors import BorrowserError\n"
    for index, value in list(enumerate(reasons.value))[1:]:
        reason = value.name.removeprefix("ERROR_REASON_")
        path = (errors.ENUM_TYPE_FIELD_NUMBER, place, reasons.VALUE_FIELD_NUMBER, index)
        meaning = " ".join(comments[path].split()[1:])  # The first word is the gRPC code.
        names.append(f"{reason.title().replace('_', '')}Error")
        source += f"\nclass {names[-1]}(BorrowserError):\n"
        source += f"    {meaning!r}\n    reason = {reason!r}\n"
    return f"{source}\n__all__ = {names!r}\n"


def _write(name: str, content: bytes) -> None:
    """An editable install may be in use meanwhile, so what is unchanged is left alone."""
    path = _PACKAGE / name
    if not path.exists() or path.read_bytes() != content:
        path.write_bytes(content)


if __name__ == "__main__":
    generate()
