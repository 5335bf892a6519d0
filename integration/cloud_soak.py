"""Creates emulated cloud browsers amid kills and faults, and fails if one is left running."""

import argparse
import random
import secrets
from collections import Counter
from contextlib import ExitStack

from testkit.cloud import FAILPOINTS, PROVIDERS, Cloud, CloudEmbedded, Fault, settle
from testkit.cloud.apis import Call

AT_ONCE = 8
SETTINGS = {
    "BORROWSER_CLOUD_CREATE_TIMEOUT": "1s",
    "BORROWSER_CLOUD_MARGIN": "3s",
    "BORROWSER_MAX_CLOUD_BROWSERS": "1000",
}
# Late, but inside the timeout plus the margin: beyond that only the provider's timeout helps.
LATEST_SECONDS = 1.5


def soak(creates: int, seed: int) -> Counter[str]:
    """Returns how often each thing happened. The seed fixes the choices, but not the timing."""
    plan, dice = random.Random(seed), random.Random(f"faults {seed}")
    tally: Counter[str] = Counter()

    def weather(call: Call) -> Fault:
        if dice.random() > (0.35 if call.operation == "create" else 0.08):
            return Fault()
        delay = dice.uniform(0, LATEST_SECONDS)
        faults = {
            "lost replies": Fault(lose="after"),
            "late requests": Fault(lose="before", hold="before", hold_seconds=delay),
            "late replies": Fault(hold="after", hold_seconds=delay),
            "429s": Fault(429, retry_after=1),
            "500s": Fault(500, applied=dice.random() < 0.5),
        }
        name = dice.choice(list(faults))
        tally[name] += 1
        return faults[name]

    with Cloud() as cloud, CloudEmbedded(cloud, **SETTINGS) as server:
        cloud.cdp.real = False
        cloud.add_strangers(6)
        # Over TCP, so that a client that finds the server dead starts none of its own.
        admin = server.new_token("--role", "admin")
        cloud.weather = weather
        rounds = 0
        while len(cloud.requests("create")) < creates:
            rounds += 1
            assert rounds <= creates, "the checks are not reaching the provider"
            cloud.switches.client_session_id = plan.choice(["ignored", "honoured"])
            cloud.switches.label_filter = plan.random() < 0.8
            ending = plan.choice(["calm", "kill", "failpoint"])
            if ending == "failpoint":
                server.revive(plan.choice(FAILPOINTS))
            client = admin.with_env(BORROWSER_URL=server.url)
            kill_at = len(cloud.calls) + plan.randint(1, AT_ONCE)
            with ExitStack() as running:
                checks = [
                    running.enter_context(client.start("cloud", "check", plan.choice(PROVIDERS)))
                    for _ in range(AT_ONCE)
                ]
                if ending == "kill":
                    _wait_for_calls(cloud, kill_at)
                    server.harness.kill()
                tally["clean checks"] += sum(check.wait().status == 0 for check in checks)
            if ending != "calm":
                tally["kills"] += 1
                server.revive()
        cloud.weather = lambda _: Fault()
        settle(cloud, server.cli)
        tally.update(creates=len(cloud.requests("create")), browsers=len(cloud.ours()))
    return tally


def _wait_for_calls(cloud: Cloud, count: int) -> None:
    cloud.wait_until(lambda: len(cloud.calls) >= count, "the checks reach the provider")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--creates", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(1 << 32))
    args = parser.parse_args()
    print(f"seed {args.seed}", flush=True)
    tally = soak(args.creates, args.seed)
    print(", ".join(f"{count} {name}" for name, count in sorted(tally.items())))
    print("no browser leaked, no stranger's was stopped, and no record is left")


if __name__ == "__main__":
    main()
