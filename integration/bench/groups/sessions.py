"""Whether a vault with very many sessions is as quick as one with few."""

from collections.abc import Callable

from bench.backends import Backend
from bench.doors import DOORS
from bench.series import Clock
from bench.sizes import pairs
from bench.stage import Stage

_NAME = "measured"
_CALLS = 50


def sessions(stage: Stage) -> None:
    """One page of the list, `show` and a borrow, with 100,000 sessions and with 100."""
    both, grown = pairs(stage), stage.profile(2)
    sizes = 100, stage.options.scaled(100_000, least=100)
    for backends, count in zip((both.small, both.large), sizes, strict=True):
        for backend in backends:
            backend.load("create", name="idle", count=count - 1)
            backend.cli.ok("import", _NAME, grown.folder, f"--site={stage.site.url()}")

    def list_page(backend: Backend, _: int) -> Callable[[Clock], None]:
        def sample(clock: Clock) -> None:
            clock.start()
            clock.record(*backend.load("list", count=_CALLS))

        return sample

    def show(backend: Backend, _: int) -> Callable[[Clock], object]:
        return lambda clock: backend.time(clock, "show", _NAME)

    def borrow(backend: Backend, _: int) -> Callable[[Clock], None]:
        def sample(clock: Clock) -> None:
            clock.start()
            with DOORS["cli"](backend, _NAME, False) as lent:
                lent.page.goto(stage.site.url())
                clock.stop()
                stage.site.expect_profile(lent.page)
            backend.restock()

        return sample

    # `borrowser ls` reads every page, so the one page is asked for as it asks.
    both.compare("One page of `ls` (ListSessions)", list_page, sizes, "sessions", 1.5)
    both.compare("`show`", show, sizes, "sessions", 1.5)
    both.compare(f"First page, {grown.label}", borrow, sizes, "sessions", 1.5)
