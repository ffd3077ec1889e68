"""A real two-node torchrun job, read over real ssh."""

import json
import sys

import pytest

from tests.support.cluster import Nodes, can_run_sshd
from tests.support.jobs import assert_all_end, end_all, marked_line
from tests.support.tool import (
    TOOL,
    cited,
    first,
    first_alarm,
    gist,
    once,
    refusal,
    tool,
    watching,
    without_alarm,
)

HOSTS = ("--hosts", "node[1-2]")
HANG = ("hung", "absent", [1])


@pytest.fixture(scope="module")
def nodes(shared_work, namespaces):
    if not can_run_sshd():
        pytest.skip("needs Debian's openssh-server, openssh-client and iproute2")
    nodes = Nodes(shared_work)
    nodes.start_job("blocked.py")
    shared_work.hear()
    return nodes


@pytest.fixture
def second_job(nodes, shared_work):
    launchers = nodes.start_job("faults.py", "healthy", port=29501)
    shared_work.hear()
    yield
    family = [child for launcher in launchers for child in launcher.children(recursive=True)]
    end_all(family)
    assert_all_end(process.pid for process in family)


@pytest.fixture
def login(nodes):
    return {"variables": nodes.variables, "prefix": nodes.on_login}


def test_the_rank_and_line_on_the_second_node_are_named(nodes, login, tmp_path):
    with watching(*HOSTS, "--record", tmp_path / "r", **login) as reports:
        report = first_alarm(reports)
        readers = [nodes.readers_on(name) for name in ("node1", "node2")]
    assert all(readers)
    assert (gist(report), cited(report)[0]) == (HANG, marked_line("blocked.py", "stuck"))
    assert [(rank["rank"], rank["host"]) for rank in report["ranks"]] == [
        (0, "node1"),
        (1, "node2"),
    ]
    assert gist(once("replay", tmp_path / "r")[1]) == HANG
    assert_all_end(pid for own in readers for pid in own)


def test_nodes_that_interpret_their_own_ranks_give_the_same_answer(nodes, tmp_path):
    as_if_large = (
        "import sys; from gputop_dist.cli.main import main;"
        "from gputop_dist.sources.remote import cluster; cluster.LARGEST_SMALL_JOB = 1;"
        "del sys.argv[0]; main()"
    )
    prefix = [*nodes.on_login, sys.executable, "-c", as_if_large]
    recording = tmp_path / "r"
    with watching(
        *HOSTS, "--record", recording, variables=nodes.variables, prefix=prefix
    ) as reports:
        first_alarm(reports)
        report = next(reports)
    assert (gist(report), cited(report)[0]) == (HANG, marked_line("blocked.py", "stuck"))
    assert gist(once("replay", recording)[1]) == HANG


def test_dump_has_the_stacks_of_both_nodes(login):
    text = tool("dump", *HOSTS, "--hang-after=1", **login).stdout
    assert "threading.Event().wait()" in text and "dist.all_reduce(torch.ones(4))" in text


def test_one_node_alone_blames_nobody_and_says_how_to_see_the_rest(nodes):
    status, report = once("attach", "--hang-after=1", prefix=nodes.inside("node1"))
    assert (status, gist(report), report["job"]["unseen_ranks"]) == (5, ("unknown", None, []), [1])
    assert "--hosts" in report["verdict"]["next_steps"][0]


def test_a_cut_link_is_reported_as_such_and_the_node_is_retried(nodes, login):
    with watching(*HOSTS, **login) as reports:
        assert gist(first_alarm(reports)) == HANG
        nodes.ip("login", "link set node2 down")
        try:
            report = first(reports, lambda report: gist(report) != HANG)
        finally:
            nodes.ip("login", "link set node2 up")
        assert gist(report) == ("unknown", None, [])
        assert "node2 has not answered for" in report["verdict"]["summary"]
        assert (report["ranks"][1]["state"], report["findings"][0]["kind"]) == (
            "unknown",
            "host_unreachable",
        )
        assert report["ranks"][1]["age_seconds"] > 4
        assert gist(first_alarm(reports)) == HANG


def test_a_host_that_cannot_be_reached_does_not_hold_up_the_rest(login):
    _, report = once("attach", "--hosts=node[1-2],login", "--hang-after=1", **login)
    assert gist(report) == HANG
    assert "login cannot be reached" in report["unavailable"][0]["reason"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("/nowhere/gputop-dist", "--remote-command"),
        ("echo @gputop-dist protocol 1; cat; :", "install the same release"),
        ("echo @gputop-dist protocol 99; cat; :", "protocol 99"),
    ],
)
def test_a_missing_install_or_another_protocol(login, command, words):
    assert words in refusal("attach", *HOSTS, "--remote-command", command, **login)


@pytest.mark.parametrize("installed", ["", "echo @gputop-dist protocol 3; exec cat"])
def test_nodes_that_lack_this_release_are_sent_a_reader(nodes, login, tmp_path, installed):
    other = tmp_path / "other"
    other.write_text(f"#!/bin/sh\n{installed}\n")
    other.chmod(0o755 if installed else 0o644)
    assert_all_end(nodes.readers_on("node2"))  # An earlier test's may still be on its way out.
    with nodes.covering(TOOL, other), watching(*HOSTS, **login) as reports:
        report = first_alarm(reports)
        (reader,) = nodes.readers_on("node2").values()
    assert (gist(report), cited(report)[0]) == (HANG, marked_line("blocked.py", "stuck"))
    assert " -I -S -c " in reader


def test_a_clock_that_is_an_hour_off_is_corrected(login, shared_work):
    script = shared_work.folder / "late.py"
    script.write_text(
        "import time; real = time.time; time.time = lambda: real() + 3600\n"
        "from gputop_dist.cli.main import main; main()"
    )
    remote = f"--remote-command={sys.executable} {script}"
    true, report = (
        json.loads(tool("dump", *HOSTS, *options, "--json", **login).stdout)
        for options in ([], [remote])
    )

    def dates(own):
        return [own["time"] - rank["collective"]["age_seconds"] for rank in own["ranks"]]

    # Only the reader's clock is off, so the ring's true times come out an hour early.
    assert [date + 3600 for date in dates(report)] == pytest.approx(dates(true), abs=60)
    assert len(report["ranks"]) == 2
    assert all(0 <= rank["stack_age_seconds"] < 60 for rank in report["ranks"])


def test_where_several_jobs_match_the_user_picks_one(second_job, login):
    line = refusal("attach", *HOSTS, **login)
    assert "2 jobs run there" in line and "10.77.0.1:29501" in line
    with watching(*HOSTS, "--job=10.77.0.1:29501", **login, hang_after=None) as reports:
        report = first(without_alarm(reports), lambda report: gist(report)[0] == "healthy")
    assert (gist(report), len(report["ranks"])) == (("healthy", None, []), 2)


def test_profile_has_the_stacks_of_both_nodes(nodes, login):
    lines = tool("profile", *HOSTS, "--job=10.77.0.1:29500", "--seconds=1", **login).stdout
    stuck = f"blocked.py:{marked_line('blocked.py', 'stuck')})"
    assert {(line[:6], stuck in line) for line in lines.splitlines()} == {
        ("rank 0", False),
        ("rank 1", True),
    }
