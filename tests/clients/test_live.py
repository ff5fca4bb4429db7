"""Rings, presence, questions and the watch views, on real terminals."""

import contextlib
import json
import os
import signal

import pytest

from chat import Chat, ack, converse, idle_claude, last_request, results, sessions, states
from rig import until

GLAZE = "Use the celadon glaze"
OPTIONS = [{"label": "Celadon", "description": "pale green"}, {"label": "Tenmoku", "description": "near black"}]
QUESTION = {"question": "Which glaze?", "header": "Glaze", "options": OPTIONS, "multiSelect": False}


@pytest.fixture
def chat(rig):
    rig.sp("setup")
    return Chat(rig)


@pytest.fixture
def autonomous(rig, chat):
    rig.sp("config", "--repo", "kiln", "--autonomous", "true")


def is_acted_on(rig, chat, text):
    rig.model.script += [ack(f"Did: {text}")]
    reply = chat.wait_for_reply(id=chat.send(text))
    until(lambda: states(rig) == ["idle"])
    return f"Did: {text}" in reply


def assert_each_arrives_once(rig, claude, marks):
    # The assertion below says more than a time-out would.
    with contextlib.suppress(AssertionError):
        until(lambda: all(map(rig.model.saw, marks)) and states(rig) == ["idle"])
    conversation = json.dumps(last_request(rig.model))
    wrong = {mark: count for mark in marks if (count := conversation.count(mark)) != 1}
    assert (wrong, states(rig)) == ({}, ["idle"]), claude.screen()


def ask(rig):
    claude = idle_claude(rig)
    rig.model.script += [{"tool": "AskUserQuestion", "input": {"questions": [QUESTION]}}, {"text": "Glazing now."}]
    claude.type("Glaze the pots")
    claude.shows("near black")
    return claude, until(lambda: sessions(rig)[0]["question"])["id"]


def test_an_autonomous_idle_session_acts_and_replies(rig, chat, autonomous):
    claude = idle_claude(rig)
    assert is_acted_on(rig, chat, GLAZE)
    claude.shows(GLAZE)
    assert rig.model.saw("(autonomous)")


def test_by_default_the_person_sees_it_and_no_model_is_called(rig, chat):
    claude = idle_claude(rig)
    id = chat.send(GLAZE)
    claude.shows(GLAZE)
    until(lambda: "shown to the person" in chat.get_queue_status(id=id))
    assert rig.model.requests == []
    converse(rig, claude, "Go ahead")
    [turn] = rig.model.turns()
    assert all(text in json.dumps(turn) for text in (GLAZE, "needs a go-ahead", "Go ahead"))
    assert f"given to session {claude.session[:8]}" in chat.get_queue_status(id=id)


def test_a_killed_sessions_instruction_goes_to_another(rig, chat, autonomous):
    first = idle_claude(rig)
    rig.model.script += [{"text": "Never arrives.", "delay": 600}, ack("Took it over")]
    id = chat.send(GLAZE)
    until(rig.model.turns)
    second = idle_claude(rig)
    assert rig.json("inbox")[0]["given"]["session"] == first.session
    assert GLAZE not in second.screen()
    os.kill(int(first.tmux("display", "-p", "-t", first.pane, "#{pane_pid}")), signal.SIGKILL)
    assert "Took it over" in chat.wait_for_reply(id=id)
    second.shows(GLAZE)
    assert [session["id"] for session in sessions(rig)] == [second.session]


def test_a_burst_of_60_all_arrive_once(rig, chat, autonomous):
    claude = idle_claude(rig)
    marks = [f"<pot {n}>" for n in range(60)]
    chat.at_once("send_instruction", [{"text": mark} for mark in marks])
    assert_each_arrives_once(rig, claude, marks)


def test_instructions_outlast_the_cap_on_stop_hook_continuations(rig, chat, autonomous):
    """Claude Code drops the output of the ninth Stop hook in a row, and ends the turn."""
    claude = idle_claude(rig)
    marks = [f"<pot {n}>" for n in range(12)]
    rig.model.script += [lambda _, mark=mark: rig.sp("send", "kiln", mark) and {"text": "Thrown."} for mark in marks]
    chat.send("Throw pots")
    assert_each_arrives_once(rig, claude, marks)


def test_chat_answers_a_question(rig, chat, autonomous):
    claude, id = ask(rig)
    state = chat.get_state()
    assert all(text in state for text in (id, "Which glaze?", "Celadon", "near black"))
    chat.answer_question(id=id, answers=["Tenmoku"])
    claude.shows("Glazing now.")
    assert '"Which glaze?"="Tenmoku"' in results(last_request(rig.model))[-1]


def test_a_local_answer_that_comes_first_wins(rig, chat, autonomous):
    claude, id = ask(rig)
    # A dialog ignores keys for a moment after it opens.
    until(lambda: claude.press("Enter") or "Glazing now." in claude.screen())
    assert "not open" in chat.answer_question(id=id, answers=["Tenmoku"], refused=True)
    assert '"Which glaze?"="Celadon"' in results(last_request(rig.model))[-1]


def test_presence_and_rings_survive_clear_restart_and_resume(rig, chat, autonomous):
    claude = idle_claude(rig)
    assert is_acted_on(rig, chat, "At the start")
    claude.type("/clear")
    [cleared] = until(lambda: {session["id"] for session in sessions(rig)} - {claude.session})
    assert is_acted_on(rig, chat, "After clear")

    rig.sp("daemon", "restart")
    assert [(session["id"], session["state"]) for session in sessions(rig)] == [(cleared, "idle")]
    assert is_acted_on(rig, chat, "After restart")

    claude.type("/exit")
    until(lambda: not sessions(rig))
    assert idle_claude(rig, "--resume", cleared).session == cleared
    assert is_acted_on(rig, chat, "After resume")


def test_a_frozen_daemon_leaves_the_ring_blocked(rig, chat):
    daemon, settings = rig.json("daemon", "start")["pid"], rig.home / ".claude/settings.json"
    # The ring's own hook freezes the daemon, so that it happens between the ring and its answer.
    hooks, frozen = json.loads(settings.read_text()), rig.dir / "frozen"
    freeze = f"mkdir {frozen} 2>/dev/null && kill -STOP {daemon}; exec shellphone-hook user-prompt"
    hooks["hooks"]["UserPromptSubmit"] = [{"hooks": [{"type": "command", "command": freeze}]}]
    settings.write_text(json.dumps(hooks))
    claude = idle_claude(rig)
    try:
        rig.terminal("shellphone", "send", "kiln", GLAZE)
        claude.shows("blocked by hook")
        assert frozen.exists() and GLAZE not in claude.screen()
    finally:
        os.kill(daemon, signal.SIGCONT)
    claude.shows(GLAZE)
    assert rig.model.requests == []


def test_the_watch_view_updates_scrolls_resizes_and_restores_the_terminal(rig, chat):
    rig.sp("digest", "--summary", "Oldest entry")
    for n in range(4):
        rig.sp("digest", "--summary", f"{n} " + "窯に火を入れた🔥" * 17)
    shell = rig.terminal("PS1=ready> ", "sh", width=80, height=24)
    shell.shows("ready>")
    shell.type("stty -g > ../before; shellphone attach --watch; stty -g | cmp - ../before && echo restored $?")
    shell.shows("窯に火を入れた🔥")
    assert "q quits" in shell.screen().splitlines()[23] and "Oldest entry" not in shell.screen()
    shell.press("End")
    shell.shows("Oldest entry")
    shell.tmux("resize-window", "-t", shell.pane, "-x", 160, "-y", 50)
    until(lambda: "q quits" in shell.screen().splitlines()[49])
    assert shell.screen().count("窯") == 4 * 17 and "scroll" not in shell.screen()
    chat.send(GLAZE)
    shell.shows(GLAZE)
    shell.press("q")
    shell.shows("restored 0")
    assert "ready> " in shell.screen() and GLAZE not in shell.screen()
    assert shell.tmux("display", "-p", "-t", shell.pane, "#{alternate_on} #{cursor_flag}").split() == ["0", "1"]
