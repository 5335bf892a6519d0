"""What the harness's container is given is needed, and no more is allowed."""

import pytest

from testkit.containers.images import HARNESS, Container, HarnessContainer


def run_in(container, *command):
    with container.with_command(list(command)):
        return container.wait(), b"".join(container.get_logs()).decode()


@pytest.mark.parametrize(
    ("without", "cause"), [("seccomp", "namespace"), ("unmask", "mount proc")], ids=str
)
def test_the_sandbox_needs_each_setting(without, cause):
    container = HarnessContainer(**{without: False})
    container.with_envs(BORROWSER_LISTEN="127.0.0.1:0", BORROWSER_CDP_LISTEN="127.0.0.1:0")

    status, output = run_in(container, "borrowser", "doctor")

    assert status == 1
    assert "SANDBOX_UNAVAILABLE" in output
    assert cause in output


def test_the_seccomp_profile_refuses_what_it_does_not_list():
    # Docker's own profile lets a process ask to be traced.
    script = "import ctypes; print(ctypes.CDLL(None).ptrace(0, 0, 0, 0))"

    assert run_in(HarnessContainer(), "python3", "-c", script) == (0, "-1\n")
    assert run_in(Container(HARNESS), "python3", "-c", script) == (0, "0\n")
