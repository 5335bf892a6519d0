"""Gives a task to a browser-use agent in a signed-in browser, and prints its answer.

CDP_ENDPOINT='ws://HOST:PORT/v1/sessions/acme/cdp?persist=true' BORROWSER_TOKEN=... \
    OPENAI_API_KEY=... python3 browser_use_agent.py 'Find the latest invoice at acme.example'

The agent drives the browser, so its model sees the pages and could be led to act on them.
"""

import asyncio
import os
import sys

from browser_use import Agent, Browser, ChatOpenAI  # type: ignore[import-not-found]


async def main(task: str) -> int:
    headers = {"Authorization": f"Bearer {os.environ['BORROWSER_TOKEN']}"}
    browser = Browser(cdp_url=os.environ["CDP_ENDPOINT"], headers=headers)
    agent = Agent(task=task, llm=ChatOpenAI(model="gpt-4.1-mini"), browser=browser)
    history = await agent.run(max_steps=25)  # It disconnects at the end, which ends the borrow.
    print(history.final_result())
    return 0 if history.is_successful() else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1])))
