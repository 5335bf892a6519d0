"""Runs the sign-in site alone: `python -m testkit.site [--port N]`."""

import argparse
import contextlib
import signal

from testkit.site import PASSWORD, USER, Site

parser = argparse.ArgumentParser(description="Run the sign-in site until interrupted.")
parser.add_argument("--port", type=int, default=0, help="default: any free port")

with Site(parser.parse_args().port) as site, contextlib.suppress(KeyboardInterrupt):
    print(f"ready {site.url('/login')} (user {USER}, password {PASSWORD})", flush=True)
    signal.pause()
