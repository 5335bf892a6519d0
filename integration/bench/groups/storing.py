"""A whole profile into a store, and out again to a disk. Each figure is of a whole command."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench import inputs
from bench.backends import Backend
from bench.loader import load_argv
from bench.series import Clock, Contender
from bench.stage import Stage
from bench.stores import Borg, Restic, Store
from testkit.browsers import plain_profile
from testkit.process import run
from testkit.session import unique_name

_PEERS: dict[str, Callable[[Path], Store]] = {Restic.name: Restic, Borg.name: Borg}


def first_import(stage: Stage) -> None:
    """The first import of a profile, into a new session or an empty repository."""
    grown = stage.profile(100)

    def ours(backend: Backend, clock: Clock) -> None:
        name = unique_name("session")
        backend.time(clock, "import", name, grown.folder)
        with _empty_folder(stage) as folder:
            backend.load("download", name=name, folder=folder)
            inputs.expect_same_site_data(folder, grown.folder)

    def theirs(create: Callable[[Path], Store], clock: Clock) -> None:
        with _empty_folder(stage) as folder:
            store = create(folder)
            clock.start()
            clock.run(*store.store(), env=store.env, cwd=grown.folder)
            clock.stop()
            store.time_start_up(clock)

    _race(
        stage,
        f"First import, {grown.label}",
        [Contender(end.name, partial(ours, end), end.pids) for end in stage.backends()],
        [Contender(name, partial(theirs, create)) for name, create in _PEERS.items()],
    )


def restore(stage: Stage) -> None:
    """A full restore: a borrow's download to files, and `export`, which writes a .tar.gz."""
    grown = stage.profile(100)

    def download(backend: Backend, name: str, clock: Clock) -> None:
        with _empty_folder(stage) as folder:
            argv = load_argv("download", address=backend.vault_address, name=name, folder=folder)
            clock.start()
            clock.run(*argv, env=backend.token_env)
            clock.stop()
            inputs.expect_same_site_data(folder, grown.folder)

    def export(backend: Backend, name: str, clock: Clock) -> None:
        with _empty_folder(stage) as folder:
            archive = folder / "profile.tar.gz"
            backend.time(clock, "export", name, "--format=profile", "-o", archive)
            # A browser wrote the cookies into it, so its files are no longer the stored ones.
            run("tar", "xzf", archive, "-C", folder).ok()
            with plain_profile(folder) as context:
                context.pages[0].goto(stage.site.url())
                stage.site.expect_profile(context.pages[0])
        backend.restock()

    def theirs(store: Store, clock: Clock) -> None:
        with _empty_folder(stage) as folder:
            clock.start()
            clock.run(*store.restore(), env=store.env, cwd=folder)
            clock.stop()
            store.time_start_up(clock)
            inputs.expect_same_site_data(folder, grown.folder)

    ours = []
    for backend in stage.backends():
        name = backend.session(grown.folder).name
        for how, sample in [("DownloadVersion to files", download), ("export", export)]:
            who = f"{backend.name}, {how}"
            ours.append(Contender(who, partial(sample, backend, name), backend.pids))
    stores = [create(stage.folder_on_disk()) for create in _PEERS.values()]
    for store in stores:
        store.run(store.store(), grown.folder)
    peers = [Contender(store.name, partial(theirs, store)) for store in stores]
    _race(stage, f"Full restore, {grown.label}", ours, peers)


def _race(stage: Stage, work: str, ours: Sequence[Contender], peers: Sequence[Contender]) -> None:
    measured = stage.measure(work, [*ours, *peers])
    fastest = min(measured[len(ours) :], key=lambda peer: peer.median)
    for series in measured[: len(ours)]:
        stage.results.faster(series, fastest, 2)


@contextmanager
def _empty_folder(stage: Stage) -> Iterator[Path]:
    folder = stage.folder_on_disk()
    yield folder
    shutil.rmtree(folder)
