"""A pytest plugin for the cloud tests."""

from collections.abc import Iterator

import pytest

from testkit.cloud import PROVIDERS, Cloud, CloudEmbedded


@pytest.fixture
def cloud() -> Iterator[Cloud]:
    """With strangers' browsers in it. A test that needs Chromium sets `cloud.cdp.real`."""
    with Cloud() as emulator:
        emulator.cdp.real = False
        emulator.add_strangers()
        yield emulator


@pytest.fixture
def server(cloud: Cloud) -> Iterator[CloudEmbedded]:
    with CloudEmbedded(cloud) as deployment:
        yield deployment
        cloud.heal()


@pytest.fixture(params=PROVIDERS)
def provider(request: pytest.FixtureRequest) -> str:
    return str(request.param)
