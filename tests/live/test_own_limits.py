"""Short of something ourselves, we give the right answer or a clear error, never a wrong one."""

import json
import os
import resource
import subprocess

import pytest

from gputop_dist.errors import Shortage, UserError
from gputop_dist.probes.gpu.nvml import Nvml
from gputop_dist.probes.process import Processes
from gputop_dist.sources.local.discovery import find_job
from gputop_dist.sources.local.job import LocalJob
from gputop_dist.sources.recording import store
from tests.support.jobs import marked_line
from tests.support.tool import TOOL, cited, first_alarm, gist, tool, watching


def test_every_limit_gives_the_verdict_or_names_the_limit(start):
    pid, outcomes = start("skip", 3), set()
    limits = [f"--nofile={count}" for count in (16, 32, 36, 64)]
    for limit in limits + [f"--as={size << 20}" for size in (60, 130, 400)]:
        done = tool("attach", pid, "--once", "--json", prefix=["prlimit", limit])
        if done.returncode == 1:
            assert "raise `ulimit -" in done.stderr
        else:
            report = json.loads(done.stdout)
            assert gist(report) == ("hung", "mismatch", [2])
            assert {gap["source"] for gap in report["unavailable"]} <= {"nvml", "stacks"}
        outcomes.add(done.returncode)
    assert outcomes == {1, 3}


def test_a_passing_shortage_is_no_fact_about_the_job(start):
    pid = start("healthy", 2)
    limits, failures = resource.getrlimit(resource.RLIMIT_NOFILE), 0
    for spare in range(6):
        processes = Processes()
        source = LocalJob(processes, find_job(processes, pid), Nvml(1))
        os.close(lowest := os.dup(0))
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (lowest + spare, limits[1]))
            for _ in range(2):
                try:
                    assert not any(rank.exit for rank in source.sample().ranks)
                except Shortage:
                    failures += 1
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        snapshot = source.sample()
        source.close()
        assert [(rank.sight, rank.exit) for rank in snapshot.ranks] == [("ring", None)] * 2
    assert failures


def test_a_user_with_no_home_and_no_passwd_entry(monkeypatch):
    for name in ("HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 54321)
    with pytest.raises(UserError, match="no home folder; set XDG_STATE_HOME"):
        store.state_folder()


def test_closed_streams_are_not_taken_for_our_own_files(work):
    script = 'exec "$@" <&- >&- 2>&-'
    command = [
        "sh",
        "-c",
        script,
        "-",
        TOOL,
        "run",
        "--record=r",
        "--",
        "sh",
        "-c",
        "echo a; exit 7",
    ]
    assert subprocess.call(command, cwd=work.folder, env=work.environment) == 7
    assert "recording" not in tool("replay", work.folder / "r", "--once", "--json").stdout


def test_a_very_deep_stack_keeps_both_its_ends(start):
    pid = start("recurse", 2)
    with watching(pid) as reports:
        assert cited(first_alarm(reports))[0] == marked_line("faults.py", "recurse")
    stack = json.loads(tool("dump", pid, "--json").stdout)["ranks"][1]["stacks"][0]
    names = [frame["function"] for frame in stack["threads"][0]["frames"]]
    assert (len(names), names[0], names[-1]) == (201, "wait", "_bootstrap")
    assert "scenario" in names and names[150].endswith("more frames")
