"""Carries loopback ports into a container's network, over Unix sockets in a shared folder.

Usage: tunnel.py host|container FOLDER PORT...

The test kit's servers thus stay on loopback. This file runs alone, in the harness's image.
"""

import asyncio
import contextlib
import functools
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

Ends = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while data := await source.read(65536):
            sink.write(data)
            await sink.drain()


async def join(
    dial: Callable[[], Awaitable[Ends]], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        far_reader, far_writer = await dial()
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))


async def main(side: str, folder: str, *ports: str) -> None:
    for port in ports:
        path = Path(folder, port)
        if side == "host":
            to_server = functools.partial(asyncio.open_connection, "127.0.0.1", port)
            await asyncio.start_unix_server(functools.partial(join, to_server), path)
            path.chmod(0o666)
        else:
            to_host = functools.partial(asyncio.open_unix_connection, path)
            await asyncio.start_server(functools.partial(join, to_host), "127.0.0.1", port)
    print("ready", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
