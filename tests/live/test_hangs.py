"""Real jobs on gloo that hang in every way, and some that only look as if they did."""

import itertools

import psutil
import pytest

from tests.support.jobs import PYTHON, marked_line, torchrun, wait_until
from tests.support.ports import reserved_port
from tests.support.scenarios import for_each_scenario
from tests.support.tool import cited, first, first_alarm, gist, handover, once, tool, watching


@for_each_scenario(
    ("scenario", "mark", "words"),
    [
        ("poll", "poll", "polling in a sleep loop"),
        ("read_socket", "socket", "blocked on a socket"),
        ("lock_file", "file_lock", "waiting for a file lock"),
        ("debug", "debugger", "at a debugger prompt"),
        ("stop", "stopped", "stopped by a signal"),
        ("handle", "handler", ", handling "),
        ("loader", "loader", "loader worker that is blocked on a lock"),
    ],
)
def test_an_absent_rank_is_named_with_its_line_and_its_reason(start, scenario, mark, words):
    # A stopped rank and a debugger need no lowered threshold.
    hang_after = None if scenario in ("debug", "stop") else 1.5
    with watching(start(scenario, 2), hang_after=hang_after) as reports:
        report = first_alarm(reports)
    assert gist(report) == ("hung", "absent", [1])
    assert cited(report)[0] == marked_line("faults.py", mark)
    assert words in report["verdict"]["summary"]


@for_each_scenario(
    ("scenario", "ranks", "kind", "guilty", "mark"),
    [
        ("skip", 3, "mismatch", [2], "skip"),
        ("majority_skips", 3, "mismatch", [1, 2], "majority_skips"),
        ("majority_evaluates", 3, "mismatch", [], "majority_evaluates"),
        ("leave_early", 2, "mismatch", [0], "leave_early"),
        ("ahead", 2, "mismatch", [1], "ahead"),
        ("ring", 3, "cycle", [1, 2], "ring"),
        ("group_order", 2, "cycle", [0], "reduce"),
        ("chain", 3, "absent", [2], "chain"),
        ("two_faults", 4, "absent", [1, 3], "two_faults"),
        ("pipeline", 3, "absent", [1], "pipeline"),
        ("posted", 3, "absent", [0], "posted"),
        ("promise", 2, "no_progress", [1], "promise"),
        ("new_group", 3, "startup", [2], "new_group"),
    ],
)
def test_the_first_alarm_names_the_culprit(start, scenario, ranks, kind, guilty, mark):
    with watching(start(scenario, ranks)) as reports:
        report = first_alarm(reports)
    assert gist(report) == ("hung", kind, guilty), report["verdict"]
    assert marked_line("faults.py", mark) in cited(report)
    assert report["verdict"]["evidence"] and report["verdict"]["next_steps"]
    if not guilty:
        assert sorted(side["ranks"] for side in report["verdict"]["sides"]) == [[0], [1, 2]]


@for_each_scenario(
    ("scenario", "wanted"),
    [("chain", ("hung", "absent", [2])), ("skip", ("hung", "mismatch", [2]))],
)
def test_counters_and_stacks_carry_the_verdict_with_the_recorder_off(start, scenario, wanted):
    with watching(start(scenario, 3, {"TORCH_FR_BUFFER_SIZE": "0"})) as reports:
        report = first_alarm(reports)
    assert gist(report) == wanted
    assert marked_line("faults.py", scenario) in cited(report)
    assert "recorder" in [gap["source"] for gap in report["unavailable"]]


@for_each_scenario(
    ("scenario", "words"), [("early_irecv", "computing"), ("compile_in_child", "child process")]
)
def test_real_work_is_never_an_alarm(start, scenario, words):
    with watching(start(scenario, 2)) as reports:
        first(reports, lambda report: report["verdict"]["status"] in ("waiting", "hung"))
        later = list(itertools.islice(reports, 8))
    assert [gist(report) for report in later] == [("waiting", "busy", [1])] * 8
    verdict = later[-1]["verdict"]
    assert words in verdict["summary"]
    assert verdict["timeout_in_seconds"] == pytest.approx(
        1800 - later[-1]["time"] + verdict["since"], abs=2
    )


def test_a_rank_that_was_held_up_is_not_named_as_soon_as_it_works(work, start):
    with watching(start("in_turn", 3)) as reports:
        before, after = handover(reports, work.tell)
    assert (gist(before), gist(after)) == (("waiting", "busy", []), ("waiting", "busy", [0]))
    assert "rank 0 has only just stopped waiting" in before["verdict"]["summary"]


def test_a_verdict_clears_when_the_job_moves_again(work, start):
    with watching(start("recover", 2)) as reports:
        assert gist(first_alarm(reports)) == ("hung", "absent", [1])
        work.tell()
        cleared = first(reports, lambda report: report["verdict"]["status"] != "hung")
    assert gist(cleared) == ("healthy", None, [])


def test_a_rendezvous_that_waits_for_another_node(work):
    endpoint = f"--rdzv-endpoint=127.0.0.1:{reserved_port()}"
    job = work.start(torchrun(1, "--nnodes=2", "--rdzv-backend=c10d", endpoint, "blocked.py"))
    wait_until(lambda: psutil.CONN_ESTABLISHED in [own.status for own in job.net_connections()])
    with watching(job.pid) as reports:
        report = first_alarm(reports)
    assert (gist(report), report["ranks"]) == (("hung", "startup", []), [])
    assert "rendezvous" in report["verdict"]["summary"]


def test_a_rank_that_was_never_started(work):
    script = "import signals, torch.distributed as dist; signals.say();"
    script += "dist.init_process_group('gloo', rank=0, world_size=2)"
    job = work.start(torchrun(1, "--no-python", PYTHON, "-c", script))
    work.hear()
    with watching(job.pid) as reports:
        report = first_alarm(reports)
    assert gist(report) == ("hung", "startup", [1])
    assert report["job"]["unseen_ranks"] == [1]


def test_a_single_process_whose_threads_are_stuck(work, forker):
    pid = work.fork(forker, ["threads.py"])
    work.hear()
    status, report = once("attach", pid, "--hang-after=1")
    assert (status, gist(report)) == (3, ("hung", "no_progress", [0]))
    assert cited(report) == [marked_line("threads.py", mark) for mark in ("replica", "main")]


def test_a_link_that_goes_down_blames_nobody(work, namespaces):
    inside = 'ip link set lo up && exec "$@"'
    command = ["unshare", "--net", "sh", "-c", inside, "-", PYTHON, "faults.py", "cut_link", 2]
    job = work.start(command)
    work.hear()
    with watching(job.pid) as reports:
        assert gist(first_alarm(reports)) == ("hung", "transport", [])


@pytest.mark.pace
@for_each_scenario(
    ("scenario", "ranks", "kind", "named"),
    [
        ("straggler", 3, "straggler", [1]),
        ("rotating", 3, "rotating_straggler", []),
        ("heavy", 2, "communication_bound", []),
    ],
)
def test_why_a_job_is_slow(start, scenario, ranks, kind, named):
    with watching(start(scenario, ranks), hang_after=None) as reports:
        report = first(reports, lambda report: report["findings"])
        if named:
            place = f"faults.py:{marked_line('faults.py', 'pace')}"
            report = first(reports, lambda report: place in str(report["findings"]))
            shares = [rank["wait_share"] for rank in report["ranks"]]
            assert shares[1] == min(shares)
    assert gist(report) == ("healthy", None, [])
    assert [(finding["kind"], finding["ranks"]) for finding in report["findings"]] == [
        (kind, named)
    ]
    assert report["job"]["steps_per_second"] > 0
    assert ("MiB a step, at" in str(report["findings"])) == (scenario == "heavy")


def test_real_dumps_of_gloo(start, work):
    start("dumped", 3)
    work.tell(3)
    assert [work.hear() for _ in range(3)] == ["dumped"] * 3
    for pattern in ("pickle_?", "json_?"):
        status, report = once("replay", *work.folder.glob(pattern))
        assert (status, gist(report)) == (3, ("hung", "mismatch", [2]))
        assert cited(report)[:1] == [marked_line("faults.py", "dumped")] * (pattern == "pickle_?")


def test_a_job_s_names_are_shown_as_text(work):
    name = "tr [bold]ain \x1b[2J 訓練.py"
    (work.folder / "threads.py").rename(work.folder / name)
    job = work.start([PYTHON, name])
    work.hear()
    with watching(job.pid) as reports:
        assert first_alarm(reports)["job"]["script"] == name
    text = tool("dump", job.pid, variables={"LC_ALL": "C.UTF-8"}).stdout
    assert "tr [bold]ain \\x1b[2J 訓練.py:" in text and "\x1b" not in text
