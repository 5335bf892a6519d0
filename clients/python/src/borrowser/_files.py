"""The files that go to the server and come back from it."""

import io
import json
import os
import shutil
import tarfile
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from borrowser._reasons import InvalidArgumentError, UnsafeArchiveError
from borrowser._settings import StrPath

Source = StrPath | bytes | Mapping[str, object]
RunFiles = Iterable[StrPath] | Mapping[str, StrPath | bytes]

_PIECE_BYTES = 256 << 10


@contextmanager
def opened(source: Source) -> Iterator[IO[bytes]]:
    """The content can be read more than once, as a retry needs."""
    if isinstance(source, Mapping):
        source = json.dumps(dict(source)).encode()
    if isinstance(source, bytes):
        yield io.BytesIO(source)
        return
    if Path(source).is_dir():
        raise InvalidArgumentError(
            f"{source} is a folder; import it with `borrowser import`, or pack it as a .tar"
        )
    with Path(source).open("rb") as file:
        yield file if file.seekable() else io.BytesIO(file.read())


def pack(files: RunFiles) -> IO[bytes]:
    if isinstance(files, str):
        files = [files]
    named = files.items() if isinstance(files, Mapping) else [(Path(p).name, p) for p in files]
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, source in named:
            content = source if isinstance(source, bytes) else Path(source).read_bytes()
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed


class Pieces:
    """A file's content, for uploads that may overlap: gRPC may still be reading for a dead one."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = threading.Lock()
        self.error: OSError | ValueError | None = None

    def __iter__(self) -> Iterator[tuple[bytes, bool]]:
        """Each piece, and whether it is the last. There is no last if reading fails."""
        position = 0
        while True:
            try:
                with self._lock:
                    self._file.seek(position)
                    data = self._file.read(_PIECE_BYTES)
            except (OSError, ValueError) as error:
                self.error = error
                return
            position += len(data)
            yield data, not data
            if not data:
                return


@contextmanager
def replacing(path: StrPath) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, and that appears whole or not at all."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InvalidArgumentError(f"{path} is not a regular file; choose another path")
    descriptor, staged = tempfile.mkstemp(dir=target.parent, prefix=".tmp")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(staged).replace(target)
    finally:
        Path(staged).unlink(missing_ok=True)


def empty_folder(path: StrPath) -> Path:
    folder = Path(path)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise InvalidArgumentError(
            f"{path} is not empty, and the run's files could replace yours; give a new folder"
        )
    return folder


def unpack(packed: IO[bytes], folder: Path) -> list[Path]:
    """A step chose the names, so only plain files inside the folder are written."""
    written = []
    packed.seek(0)
    with tarfile.open(fileobj=packed, mode="r|gz") as archive:
        for entry in archive:
            path = folder.joinpath(*PurePosixPath(entry.name).parts)
            inside = path.resolve().is_relative_to(folder.resolve())
            if not (inside and (entry.isfile() or entry.isdir())):
                raise UnsafeArchiveError(
                    f"{entry.name!r} is not a plain file inside the run's output; check the server"
                )
            if content := archive.extractfile(entry):
                path.parent.mkdir(0o700, parents=True, exist_ok=True)
                path.touch(0o600, exist_ok=False)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                written.append(path)
    return written
