"""A client that starts runs on a session of its own, and sees each to its end."""

import re
import time
from collections.abc import Iterator, Sequence

from borrowser import v1

from soak import content
from soak.client import Client
from testkit.waiting import TIMEOUT_SECONDS

_ENDED = (v1.RUN_STATE_SUCCEEDED, v1.RUN_STATE_FAILED, v1.RUN_STATE_CANCELLED)
_POLL_SECONDS = 0.5
_STEPS = [
    ("login", 'grep -qF "$MARK" /work/session/state.json || exit 77'),
    ("work", "sleep 0.5"),
]
# The whole of a run's events. A step may be cut off and start over, but it finishes once, and the
# run parks once, since it is approved only when it has the login that it wants.
_STORY = [
    "workflow.started login",
    "(step.started login,)*workflow.parked login",
    "workflow.approved login",
    "(step.started login,)+step.finished login",
    "(step.started work,)+step.finished work",
    "workflow.succeeded work",
]


def faults_of(run: v1.Run, events: Sequence[v1.RunEvent], approvals: int) -> Iterator[str]:
    """What is wrong with an ended run, of which that many approvals were acknowledged."""
    if [event.sequence for event in events] != list(range(1, len(events) + 1)):
        yield "its events are not numbered from 1 with no gaps"
    kinds = ("workflow.", "step.")
    told = ",".join(f"{e.kind} {e.step}" for e in events if e.kind.startswith(kinds))
    stories = [_STORY]
    if run.state != v1.RUN_STATE_SUCCEEDED:
        if run.failure.reason != v1.ERROR_REASON_STEP_INTERRUPTED:
            yield f"it failed with {run.failure}"
        gave_up = r"(step.started \w+,){3,}workflow.failed \w+"
        stories = [[*_STORY[:length], gave_up] for length in (1, 3, 4)]
    if not any(re.fullmatch(",".join(story), told) for story in stories):
        yield f"it is {v1.RunState.Name(run.state)} after {told}"
    if approvals > told.count("workflow.approved"):
        yield f"{approvals} approvals were acknowledged in {told}"


class Runner(Client):
    def run(self) -> None:
        mark, harnesses = self.unique(), self.cluster.harness_apis
        steps = [
            v1.RunStep(name=name, script=["sh", "-c", code], env={"MARK": mark})
            for name, code in _STEPS
        ]
        spec = v1.RunSpec(browser_session=self.name, persist_session=True, steps=steps)
        start = v1.StartRunRequest(spec=spec, request_id=mark, last=True)
        run = self.insist("start a run", v1.StartRunResponse, start, harnesses)[0].run

        get = v1.GetRunRequest(id=run.id)
        self.journal.approvals[run.id] = 0
        deadline = time.monotonic() + 3 * TIMEOUT_SECONDS
        while run.state not in _ENDED:
            if time.monotonic() > deadline:
                raise AssertionError(f"a run does not end: {run}")
            if run.state == v1.RUN_STATE_PARKED:
                self.sign_in(mark)
                self.journal.approvals[run.id] += self._approve(run.id) + self._approve(run.id)
            time.sleep(_POLL_SECONDS)
            run = self.insist("get a run", v1.GetRunResponse, get, harnesses)[0].run
        state = v1.RunState.Name(run.state).removeprefix("RUN_STATE_").lower()
        self.journal.operation("run", state, run.id)

    def sign_in(self, mark: str) -> None:
        data = content.state_file(mark)
        request = v1.ImportVersionRequest(name=self.name, request_id=mark, data=data, last=True)
        self.insist("sign in", v1.ImportVersionResponse, request)

    def _approve(self, run_id: str) -> bool:
        request = v1.ApproveRunsRequest(id=run_id)
        answer = self.call(
            "approve",
            v1.ApproveRunsResponse,
            request,
            refusals=["RUN_NOT_PARKED"],
            on=self.cluster.harness_apis,
        )
        return answer.last is not None
