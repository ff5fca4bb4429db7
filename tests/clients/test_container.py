"""The container launcher: the real Claude Code under Podman and runc, in an image made of this machine's files."""

import os
import re
import shutil
import signal
import tarfile

import pytest

from github import configure, log_in, shell, work
from rig import BINARIES, CLAUDE, until, write


def build_image(rig):
    programs = {"shellphoned": BINARIES / "shellphoned", "claude": CLAUDE}
    programs |= {name: shutil.which(name) for name in ("git", "git-upload-pack", "bash", "busybox")}
    linked = rig.run("ldd", *programs.values(), check=False).stdout
    with tarfile.open(rig.dir / "image.tar", "w", dereference=True) as image:
        for name, path in programs.items():
            image.add(path, f"bin/{name}")
        for library in set(re.findall(r"(/\S+) \(0x", linked)):
            image.add(library)
        for applet in set(rig.run("busybox", "--list").stdout.split()) - set(programs):
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            image.addfile(link)
    rig.run(rig.bin / "podman", "import", "--change", "ENV PATH=/bin", rig.dir / "image.tar", "shellphone-agent")


@pytest.fixture
def contained(rig):
    store = rig.dir / "podman"
    # A machine's own limits can be below those that Podman asks for by default.
    write(store / "containers.conf", '[containers]\ndefault_ulimits = []\n[engine]\nlock_type = "file"\n')
    folders = " ".join(f"--{name} {store}/{name}" for name in ("root", "runroot", "tmpdir", "network-config-dir"))
    options = f"{folders} --runtime runc --cgroup-manager cgroupfs --events-backend none"
    podman = f'CONTAINERS_CONF={store}/containers.conf exec {shutil.which("podman")} {options} "$@"'
    write(rig.bin / "podman", f"#!/bin/sh\n{podman}\n")
    (rig.bin / "podman").chmod(0o755)
    build_image(rig)
    rig.run("git", "clone", "-q", "--bare", ".", "../remote.git")
    rig.run("git", "remote", "add", "origin", "../remote.git")
    log_in(rig)
    configure(rig, launcher="podman")
    yield rig
    rig.run("podman", "rm", "--all", "--force", "--time=0")
    rig.run("umount", store / "root/overlay", check=False)


def pushed(rig, job, name):
    return rig.run("git", "-C", "../remote.git", "show", f"{job['branch']}:{name}").stdout


def test_a_run_works_in_a_container_and_a_killed_daemon_leaves_none_behind(contained):
    rig = contained
    survey = f"readlink /bin/sh; ls /sys/class/net; grep CapEff /proc/self/status; touch /bin/x; ls {rig.repo}"
    rig.model.script += work(f"({survey}) > seen.txt 2>&1")
    job = rig.json("run", "--wait", "kiln", "Look around")
    shell_is, network, capabilities, root, checkout = pushed(rig, job, "seen.txt").splitlines()
    assert (shell_is, network, capabilities) == ("busybox", "lo", "CapEff:\t" + "0" * 16)
    assert "Read-only file system" in root and "No such file" in checkout and "Sound." in job["answer"]

    rig.model.script += [shell("echo half > glaze.txt"), {"text": "late", "delay": 120}]
    id = rig.json("run", "kiln", "Glaze")["id"]
    until(lambda: not rig.model.script)
    assert rig.run("podman", "ps", "-q").stdout
    os.kill(rig.json("daemon", "status")["pid"], signal.SIGKILL)
    until(lambda: not rig.run("podman", "ps", "-aq").stdout)
    job = rig.json("job", "wait", id, check=False)
    assert job["state"] == "saved" and pushed(rig, job, "glaze.txt") == "half\n"
