"""The client's calls. They are written once, blocking, and `AsyncClient` wraps them."""

import io
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Literal, Self, TypeVar, Unpack

from google.protobuf.message import Message

from borrowser import _files, _options, v1
from borrowser._follower import Follower
from borrowser._link import Link, Progress, log, request_id
from borrowser._loan import Loan
from borrowser._options import Limits, Policy
from borrowser._reasons import InvalidArgumentError, UnavailableError
from borrowser._scope import Scope
from borrowser._settings import Settings, StrPath
from borrowser._status import from_failure

Format = Literal["storage-state", "cookies-txt", "profile"]


M = TypeVar("M", bound=Message)


class Client:
    """For the server at `url`, or else at `BORROWSER_URL`, or else the embedded one.

    Each setting that is not given comes from its variable, such as `BORROWSER_TOKEN`. The client
    connects on first use, and is safe to share between threads.
    """

    def __init__(self, url: str | None = None, **settings: Unpack[Settings]) -> None:
        self._link = Link(url, settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._link.close()

    def call(self, request: Message, response: type[M]) -> M:
        """Any call with one request and one response, which the response's type names."""
        return self._link.call(request, response)

    # Borrows

    def borrow(
        self, name: str, *, persist: bool = False, check: bool = False, **limits: Unpack[Limits]
    ) -> Loan:
        """A signed-in browser for a `with` block. `persist` stores its state at the end."""
        return Loan(self._link, _options.terms(name, limits, persist=persist, check=check))

    def login(self, name: str, **limits: Unpack[Limits]) -> Loan:
        """A browser to sign in with. It is stored unless the block fails."""
        return Loan(self._link, _options.terms(name, limits, login=True))

    def check(self, name: str, **limits: Unpack[Limits]) -> v1.Check:
        """Visits the session's check page, and says whether the login works."""
        follower = Follower(self._link, _options.terms(name, limits, check_only=True))
        with Scope.current().calling(lambda: follower.finish(v1.VERDICT_KEEP)):
            follower.start()
            borrow = follower.ended.result()
        if isinstance(borrow, Exception):
            raise borrow
        if borrow.HasField("failure") and borrow.check.result != v1.CHECK_RESULT_FAILED:
            raise from_failure(borrow.failure)
        if not borrow.HasField("check"):
            raise UnavailableError("the check was ended before it was made; try again")
        return borrow.check

    def get_borrow(self, borrow_id: str) -> v1.Borrow:
        return self.call(v1.GetBorrowRequest(id=borrow_id), v1.GetBorrowResponse).borrow

    def end_borrow(self, borrow_id: str) -> v1.Borrow:
        """Returns once it has written back."""
        return self.call(v1.EndBorrowRequest(id=borrow_id), v1.EndBorrowResponse).borrow

    # Sessions and versions

    def create_session(self, name: str, **policy: Unpack[Policy]) -> v1.Session:
        change = _options.build(v1.PolicyChange, policy)
        request = v1.CreateSessionRequest(name=name, policy=change, request_id=request_id())
        return self.call(request, v1.CreateSessionResponse).session

    def get_session(self, name: str) -> v1.Session:
        return self.call(v1.GetSessionRequest(name=name), v1.GetSessionResponse).session

    def list_sessions(self) -> list[v1.Session]:
        pages = self._pages(v1.ListSessionsRequest(), v1.ListSessionsResponse)
        return [session for page in pages for session in page.sessions]

    def update_session(self, name: str, **policy: Unpack[Policy]) -> v1.Session:
        request = v1.UpdateSessionRequest(name=name, policy=_options.build(v1.PolicyChange, policy))
        return self.call(request, v1.UpdateSessionResponse).session

    def delete_session(self, name: str) -> None:
        self.call(v1.DeleteSessionRequest(name=name), v1.DeleteSessionResponse)

    def list_versions(self, name: str) -> list[v1.Version]:
        """Newest first."""
        pages = self._pages(v1.ListVersionsRequest(name=name), v1.ListVersionsResponse)
        return [version for page in pages for version in page.versions]

    def rollback(self, name: str, version: int, *, base_version: int | None = None) -> v1.Version:
        """Makes a copy of a kept version the active one."""
        request = v1.RollbackVersionRequest(
            name=name, version=version, base_version=base_version, request_id=request_id()
        )
        return self.call(request, v1.RollbackVersionResponse).version

    def import_state(
        self, name: str, source: _files.Source, *, site: str = "", base_version: int | None = None
    ) -> v1.ImportVersionResponse:
        """Stores a file by its path or its bytes, or Playwright's `storage_state()` as it is."""
        first = v1.ImportVersionRequest(
            name=name, site=site, base_version=base_version, request_id=request_id()
        )

        def piece(data: bytes, last: bool) -> Message:
            return v1.ImportVersionRequest(data=data, last=last)

        with _files.opened(source) as content:
            return self._upload(first, content, piece, v1.ImportVersionResponse)

    def export(
        self, name: str, path: StrPath, *, format: Format = "storage-state", version: int = 0
    ) -> list[str]:
        """Writes a file that only you can read. Returns notices of what it could not hold."""
        with _files.replacing(path) as file:
            return self._export(name, format, version, file)

    def storage_state(self, name: str, *, version: int = 0) -> Any:
        """For Playwright's `new_context(storage_state=...)`. It touches no disk."""
        content = io.BytesIO()
        for notice in self._export(name, "storage-state", version, content):
            log.warning("%s", notice)
        return json.loads(content.getvalue())

    # Runs

    def start_run(self, spec: v1.RunSpec, files: _files.RunFiles = ()) -> v1.Run:
        """`files` become the steps' working folder: paths, or paths and bytes by name."""
        first = v1.StartRunRequest(spec=spec, request_id=request_id())

        def piece(data: bytes, last: bool) -> Message:
            return v1.StartRunRequest(folder=data, last=last)

        return self._upload(first, _files.pack(files), piece, v1.StartRunResponse).run

    def get_run(self, run_id: str) -> v1.Run:
        return self.call(v1.GetRunRequest(id=run_id), v1.GetRunResponse).run

    def list_runs(self, *, limit: int = 100) -> list[v1.Run]:
        """Newest first."""
        runs: list[v1.Run] = []
        for page in self._pages(v1.ListRunsRequest(), v1.ListRunsResponse):
            runs += page.runs
            if len(runs) >= limit:
                break
        return runs[:limit]

    def watch_run(self, run_id: str, *, follow: bool = True) -> Iterator[v1.RunEvent]:
        """Each event and line of the log, once and in order. `follow` goes on to the run's end."""
        return (event for event in self._run_events(run_id, follow) if event)

    def wait_for_run(
        self, run_id: str, *, timeout: float | None = None, until_parked: bool = False
    ) -> v1.Run:
        """Returns a run that has succeeded or was cancelled, and raises a failed one's error."""
        started = time.monotonic()
        for event in self._run_events(run_id, follow=True):
            if until_parked and event and event.kind == "workflow.parked":
                run = self.get_run(run_id)
                if run.state == v1.RUN_STATE_PARKED:
                    return run
            if timeout is not None and time.monotonic() - started > timeout:
                if self.get_run(run_id).HasField("end_time"):
                    break
                raise TimeoutError(f"run {run_id} has not ended; wait again, or cancel it")
        run = self.get_run(run_id)
        if run.HasField("failure"):
            raise from_failure(run.failure)
        return run

    def save_run_output(self, run_id: str, folder: StrPath) -> list[Path]:
        """Writes the run's `/work/out` into a new or empty folder."""
        target, request = _files.empty_folder(folder), v1.DownloadRunOutputRequest(id=run_id)

        def attempt(progress: Progress) -> list[Path]:
            with tempfile.TemporaryFile(dir=target) as packed:
                for message in progress.track(
                    self._link.stream(request, v1.DownloadRunOutputResponse, bulk=True)
                ):
                    packed.write(message.data)
                return _files.unpack(packed, target) if packed.tell() else []

        return self._link.retrying(attempt)

    def approve_runs(
        self, run_id: str | None = None, *, session: str | None = None
    ) -> list[v1.Run]:
        """Queues one parked run again, or all that wait on a session's login."""
        if (run_id is None) == (session is None):
            raise InvalidArgumentError("give either a run's id or session=NAME")
        request = v1.ApproveRunsRequest(id=run_id, session=session)
        return list(self.call(request, v1.ApproveRunsResponse).runs)

    def reject_run(self, run_id: str) -> v1.Run:
        return self.call(v1.RejectRunRequest(id=run_id), v1.RejectRunResponse).run

    def cancel_run(self, run_id: str) -> v1.Run:
        return self.call(v1.CancelRunRequest(id=run_id), v1.CancelRunResponse).run

    def _pages(self, request: Any, response: type[M]) -> Iterator[M]:
        while True:
            page: Any = self.call(request, response)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def _upload(
        self,
        first: Message,
        content: IO[bytes],
        piece: Callable[[bytes, bool], Message],
        response: type[M],
    ) -> M:
        pieces = _files.Pieces(content)

        def messages(progress: Progress) -> Iterator[Message]:
            yield first
            yield from (piece(data, last) for data, last in progress.track(pieces))

        def attempt(progress: Progress) -> M:
            try:
                return self._link.exchange(messages(progress), response, bulk=True)
            finally:
                if pieces.error:  # The server knows only that the upload was cut short.
                    raise pieces.error

        return self._link.retrying(attempt)

    def _export(self, name: str, format: Format, version: int, sink: IO[bytes]) -> list[str]:
        kind = _options.choice(v1.ExportFormat, format)
        request = v1.ExportVersionRequest(name=name, version=version, format=kind)

        def attempt(progress: Progress) -> list[str]:
            sink.seek(0)
            sink.truncate()
            notices = []
            for message in progress.track(
                self._link.stream(request, v1.ExportVersionResponse, bulk=True)
            ):
                sink.write(message.data)
                notices += [message.notice] if message.notice else []
            return notices

        return self._link.retrying(attempt)

    def _run_events(self, run_id: str, follow: bool) -> Iterator[v1.RunEvent | None]:
        """None for each message that only keeps the stream alive."""
        request = v1.WatchRunRequest(id=run_id, follow=follow)
        for message in self._link.follow(request, v1.WatchRunResponse):
            request.after_sequence = max(request.after_sequence, message.event.sequence)
            yield message.event if message.HasField("event") else None
