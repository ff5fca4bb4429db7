"""The benchmark's rows that need the real Claude Code. Each line is a name, and times in seconds."""

import json
import time
import urllib.request

from chat import idle_claude, states
from rig import CLAUDE, KEY, until, write

FLAGS = (
    "-p --output-format stream-json --verbose --include-partial-messages --restricted --strict-mcp-config "
    "--no-session-persistence --permission-mode dontAsk --model best --effort max --tools Read,Grep,Glob,Bash"
)


def seconds(work):
    began = time.time()
    work()
    return time.time() - began


def test_send_to_model_request(rig):
    rig.sp("setup")
    rig.sp("config", "--autonomous", "true")
    idle_claude(rig)
    url, token = rig.endpoint()
    headers = {
        "authorization": token,
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
    }

    def wake(text):
        time.sleep(1)
        call = {"name": "send_instruction", "arguments": {"repo": "kiln", "text": text}}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}).encode()
        began = time.time()
        urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
        arrived = until(lambda: rig.model.saw(text))["time"]
        until(lambda: states(rig) == ["idle"])
        return arrived - began

    print("\nwake", *[wake(f"<task {number}>") for number in range(12)][1:])


def test_consult_beside_a_bare_claude(rig):
    write(rig.shellphone_home / "secrets.env", f"ANTHROPIC_API_KEY={KEY}\nANTHROPIC_BASE_URL={rig.model.url}\n")

    def consult():
        rig.sp("consult", ".", "Why?")

    def bare():
        rig.run(CLAUDE, *FLAGS.split(), stdin="Why?")

    pairs = [(seconds(consult), seconds(bare)) for _ in range(16)][1:]
    print("\nconsult", *(pair[0] for pair in pairs))
    print("bare", *(pair[1] for pair in pairs))
    write(rig.bin / "instant", """#!/bin/sh\necho '{"type": "result", "is_error": false, "result": "ok"}'\n""")
    (rig.bin / "instant").chmod(0o755)
    rig.sp("config", "--jobs", "claude=instant")
    print("overhead", *(seconds(consult) for _ in range(30)))
