"""Jobs on NCCL that train, hang and die. Rank 1 is the culprit wherever there is one."""

import shlex
import signal
import socket

import pytest

from gputop_dist.interpret.tables.errors import death_of
from gputop_dist.model.snapshot import Exit
from gputop_dist.sources.remote.sending.script import SENT
from tests.support.jobs import assert_all_end, marked_line, nccl_backend, torchrun
from tests.support.logs import exception_in
from tests.support.own_collectives import check_judged_from_threads
from tests.support.rates import check_rate
from tests.support.tool import (
    cited,
    first,
    first_alarm,
    gist,
    handover,
    once,
    outlasting,
    watching,
    within,
)

SCRIPT = "nccl_faults.py"
ON_NCCL2 = nccl_backend() == "nccl2"
BLOCKING = {"TORCH_NCCL_BLOCKING_WAIT": "1"}
NO_RECORDER = {"TORCH_NCCL_TRACE_BUFFER_SIZE": "0"}
TIMING = {"TORCH_NCCL_ENABLE_TIMING": "1"}
ONE_GPU = {"STAND_IN_GPUS": "1"}
STAND_INS = pytest.mark.stand_ins_only
LEGACY = pytest.mark.skipif(ON_NCCL2, reason="without the recorder nccl2 does not name its calls")


def check(report, wanted, mark=None):
    assert gist(report) == wanted, report["verdict"]
    assert mark is None or marked_line(SCRIPT, mark) in cited(report), report["verdict"]


def test_a_blocked_rank_of_a_torchrun_job_is_named_with_its_line(machine):
    pid = machine.torchrun(2, SCRIPT, "blocked_ddp")
    with machine.watching(pid) as reports:
        report = first_alarm(reports)
    status, late = once("attach", pid, "--hang-after=1", variables=machine.monitor_variables)
    for found in (report, late):
        assert gist(found) == ("hung", "absent", [1])
        assert cited(found)[0] == marked_line(SCRIPT, "block")
    waiter = late["ranks"][0]
    assert (status, waiter["groups"][0]["backend"]) == (3, nccl_backend())
    # DDP's all_reduce comes from autograd's thread, and the CPU has gone on to the loss.
    call = {"op": "all_reduce", "pending": True, "site_inferred": True}
    assert waiter["collective"].items() >= call.items()
    assert f"(inferred: {SCRIPT}:" in late["verdict"]["summary"]
    assert waiter["location"]["line"] == marked_line(SCRIPT, "result")


def test_a_reader_that_was_sent_gives_what_an_installed_one_does(machine):
    pid = machine.fork(SCRIPT, "blocked_ddp", 2)
    # ssh's place is taken by a shell that finds nothing of ours.
    variables = machine.monitor_variables | {"GPUTOP_DIST_SSH": shlex.join(["sh", "-c", SENT])}
    with watching(
        "--hosts=here", f"--job={socket.gethostname()}/{pid}", variables=variables
    ) as sent:
        report = first_alarm(sent)
    check(report, ("hung", "absent", [1]), "block")
    _, local = once("attach", pid, "--hang-after=1", variables=machine.monitor_variables)
    for theirs, ours in zip(report["ranks"], local["ranks"], strict=True):
        assert (theirs["groups"], theirs["location"]) == (ours["groups"], ours["location"])
        assert theirs["gpus"][0]["allocated_bytes"] == ours["gpus"][0]["allocated_bytes"] > 0
        assert theirs["gpus"][0]["uuid"] == ours["gpus"][0]["uuid"] is not None


@pytest.mark.parametrize("model", ["ddp", "fsdp2", "mesh"])
def test_a_job_that_trains_is_healthy(machine, model):
    def calls(report):
        return [rank["collective"]["seq"] for rank in report["ranks"]]

    with machine.watching(machine.fork(SCRIPT, f"healthy_{model}", 2)) as reports:
        before = next(reports)
        seen = outlasting(reports, 3, lambda report: min(calls(report)) > max(calls(before)))
    assert {report["verdict"]["status"] for report in (before, *seen)} == {"healthy"}
    assert len(calls(seen[-1])) == 2


def test_a_job_whose_step_is_a_graph_advances_with_no_new_entry(machine):
    with machine.watching(machine.fork(SCRIPT, "replays", 2), hang_after=3) as reports:
        list(within(reports, 4))
        assert {gist(report)[0] for report in within(reports, 4)} == {"healthy"}


def test_ranks_that_all_only_work_are_warned_of(machine):
    with machine.watching(machine.fork(SCRIPT, "all_retry", 2)) as reports:
        report = first(reports, lambda report: report["findings"] or gist(report)[0] == "hung")
    found = [(finding["kind"], finding["ranks"]) for finding in report["findings"]]
    assert (gist(report), found) == (("waiting", "busy", []), [("no_advance", [0, 1])])


@STAND_INS
@pytest.mark.parametrize("entries", ["2000", "8"])
def test_a_side_threads_collective_ages_by_itself(machine, entries):
    variables = {"TORCH_NCCL_TRACE_BUFFER_SIZE": entries}
    pid = machine.fork(SCRIPT, "side_threads_part", 2, variables=variables)
    with machine.watching(pid) as reports:
        report = first(reports, lambda r: gist(r)[0] not in ("healthy", "unknown"))
        for later in (report, *within(reports, 2)):
            check(later, ("waiting", "busy", [1]))


def hang(scenario, ranks, kind, guilty, mark=None, variables=None, marks=()):
    name = "-".join([scenario, *(name.removeprefix("TORCH_NCCL_") for name in variables or ())])
    wanted = "hung", kind, guilty
    return pytest.param(scenario, ranks, variables, wanted, mark, id=name.lower(), marks=marks)


HANGS = [
    hang("blocked_fsdp2", 2, "absent", [1], "block"),
    hang("blocked_mesh", 2, "absent", [1], "block"),
    hang("blocked_ddp", 2, "absent", [1], "block", NO_RECORDER),
    hang("stop", 2, "absent", [1], "stop"),
    hang("skipped_metric", 3, "mismatch", [1], "skipped_metric"),
    hang("extra_barrier", 3, "mismatch", [1], "extra_barrier"),
    hang("wrong_size", 3, "mismatch", [1], "wrong_size"),
    hang("group_order", 2, "cycle", [1], "group_order"),
    hang("both_receive", 2, "cycle", [1], "both_receive"),
    hang("stick_collectives", 2, "device", [1], marks=STAND_INS),
    hang("cut_links", 2, "transport", [], marks=STAND_INS),
    hang("all_block", 2, "no_progress", [0, 1], "block"),
    hang("hidden_gpu_wait", 2, "absent", [1], "hidden_gpu_wait"),
    hang("on_a_thread", 2, "absent", [1], "block"),
    hang("graph", 2, "no_progress", [1], "block"),
    hang("runs_out_of_batches", 2, "mismatch", [1], "epoch_end"),
    hang("runs_out_and_ahead", 2, "mismatch", [1], "epoch_end"),
    hang("skipped_group", 2, "startup", [1], "block"),
    hang("extra_barrier", 3, "mismatch", [1], "extra_barrier", BLOCKING),
    hang("skipped_metric", 3, "mismatch", [1], "skipped_metric", BLOCKING),
    hang("blocked_ddp", 2, "absent", [1], "block", BLOCKING),
    hang("cut_links", 2, "transport", [], None, BLOCKING, marks=STAND_INS),
    hang("stick_gpu", 2, "device", [1], None, TIMING),
    hang("cut_links", 2, "transport", [], None, NO_RECORDER, marks=STAND_INS),
    hang("both_receive", 2, "cycle", [0, 1], None, NO_RECORDER, marks=LEGACY),
    hang("wrong_size", 3, "mismatch", [1], None, NO_RECORDER, marks=LEGACY),
    hang("extra_barrier", 3, "mismatch", [1], "extra_barrier", NO_RECORDER, marks=LEGACY),
    hang("coalesced", 2, "transport", [], marks=STAND_INS),
    hang("unpaired_batch", 3, "mismatch", [1]),
    hang("unpaired_at_once", 3, "cycle", [1, 2]),
]  # fmt: skip


@pytest.mark.parametrize(("scenario", "ranks", "variables", "wanted", "mark"), HANGS)
def test_hang(machine, scenario, ranks, variables, wanted, mark):
    with machine.watching(machine.fork(SCRIPT, scenario, ranks, variables=variables)) as reports:
        check(first_alarm(reports), wanted, mark)


@pytest.mark.parametrize("scenario", ["late_to_init", "late_to_eager_init"])
def test_a_rank_that_never_joins(machine, scenario):
    # Under torchrun, as only its environment numbers a rank that has no group yet.
    with machine.watching(machine.torchrun(2, SCRIPT, scenario)) as reports:
        first(reports, lambda r: r["ranks"][0]["phase"] in ("process group", "first collective"))
        report = first_alarm(reports)
    # Without a device, ProcessGroupNCCL first waits for its peers in a collective.
    is_lazy = scenario == "late_to_init" and not ON_NCCL2
    check(report, ("hung", "absent" if is_lazy else "startup", [1]), "block")


@STAND_INS
def test_a_rank_on_rocm_spins_for_its_gpu_and_has_no_figures(machine):
    pid = machine.fork(SCRIPT, "hidden_gpu_wait", 2, variables={"STAND_IN_ROCM": "1"})
    with watching(pid) as reports:
        report = first_alarm(reports)
    check(report, ("hung", "absent", [1]), "hidden_gpu_wait")
    assert [gap["source"] for gap in report["unavailable"]] == ["rocm"]
    assert report["ranks"][0]["state"] == "waiting" and not report["ranks"][0]["gpus"]


def test_a_stuck_kernel_without_timing(machine):
    with machine.watching(machine.fork(SCRIPT, "stick_gpu", 2)) as reports:
        report = first_alarm(reports)
    # nccl2 always knows whose kernel has started.
    check(report, ("hung", "device", [1]) if ON_NCCL2 else ("hung", "transport", []))
    assert ON_NCCL2 or "TORCH_NCCL_ENABLE_TIMING=1" in " ".join(report["verdict"]["next_steps"])


def test_the_sentence_for_a_cycle_is_about_gpus_and_not_about_cpus(machine):
    with machine.watching(machine.fork(SCRIPT, "group_order", 2)) as reports:
        verdict = first_alarm(reports)["verdict"]
    assert verdict["summary"].startswith("The GPU of rank 1 is in all_reduce")
    assert "queued behind an earlier call" in " ".join(verdict["evidence"])


def test_a_rank_that_left_before_the_attach(machine):
    pid = machine.torchrun(2, SCRIPT, "leave")
    assert_all_end([int(machine.heard)])
    with machine.watching(pid) as reports:
        report = first_alarm(reports)
    check(report, ("hung", "absent", [1]))
    gone = {"state": "exited", "pid": None, "local_rank": 1}
    assert report["ranks"][1].items() >= gone.items() and not report["job"]["unseen_ranks"]


@pytest.mark.parametrize(
    "start",
    [
        pytest.param(lambda machine: machine.fork(SCRIPT, "compute", 2), id="on_the_cpu"),
        pytest.param(
            lambda machine: machine.fork(SCRIPT, "compute", 2, variables=ONE_GPU),
            id="on_the_cpu_of_a_shared_gpu",
            marks=STAND_INS,
        ),
        pytest.param(
            lambda machine: machine.fork(SCRIPT, "compute_in_one_call", 2, variables=ONE_GPU),
            id="on_a_cpu_tensor_beside_a_shared_gpu",
            marks=STAND_INS,
        ),
        pytest.param(
            lambda machine: machine.torchrun(2, "nccl_evaluation.py"),
            id="on_the_gpu",
        ),
        pytest.param(
            lambda machine: machine.fork(SCRIPT, "long_kernel", 2),
            id="in_one_kernel",
            marks=STAND_INS,
        ),
    ],
)
def test_a_rank_that_works_alone_is_no_alarm(machine, start):
    with machine.watching(start(machine)) as reports:
        first(reports, lambda report: report["verdict"]["status"] != "healthy")
        seen = {str(gist(report)) for report in within(reports, 4)}
    assert seen == {str(("waiting", "busy", [1]))}, seen


def test_a_rank_that_was_held_up_is_not_named_as_soon_as_it_works(machine):
    with machine.watching(machine.fork(SCRIPT, "in_turn", 3)) as reports:
        before, after = handover(reports, machine.work.tell)
    assert (gist(before), gist(after)) == (("waiting", "busy", []), ("waiting", "busy", [0]))
    assert "rank 0 has only just stopped waiting" in before["verdict"]["summary"]


def test_a_killed_rank_is_named(machine):
    with machine.watching(machine.fork(SCRIPT, "get_killed", 2), hang_after=None) as reports:
        next(reports)
        machine.work.tell()
        report = first_alarm(reports)
    assert (gist(report), report["ranks"][1]["exit"]["code"]) == (("failed", "died", [1]), -9)


def test_a_rank_whose_own_connection_is_reset_is_no_bystander(machine):
    job = machine.fork(SCRIPT, "lose_the_data_server", 2)
    with machine.watching(job, hang_after=None) as reports:
        next(reports)
        machine.work.tell()
        report = first(reports, lambda report: report["job"]["ended"])
    check(report, ("failed", "died", [1]), "data_server")


def test_the_watchdogs_timeout_keeps_the_culprit_of_the_hang(machine):
    no_long_dump = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "200"}
    with machine.watching(machine.fork(SCRIPT, "timeout", 2, variables=no_long_dump)) as reports:
        next(reports)
        machine.work.tell()
        report = first(reports, lambda report: report["verdict"]["status"] == "failed")
    check(report, ("failed", "timeout", [1]), "block")


def test_the_rate_of_steps(machine):
    with machine.watching(machine.fork(SCRIPT, "even_pace", 2)) as reports:
        check_rate(first(reports, lambda report: report["job"]["steps_per_second"]), machine.work)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        pytest.param(TIMING, "The GPU of rank 1 keeps arriving last", id="timed"),
        pytest.param(None, "TORCH_NCCL_ENABLE_TIMING=1", id="by_nvml", marks=STAND_INS),
    ],
)
def test_a_slow_gpu_is_a_straggler(machine, variables, words):
    with machine.watching(machine.fork(SCRIPT, "slow_gpu", 2, variables=variables)) as reports:
        (finding,) = first(reports, lambda report: report["findings"])["findings"]
    assert (finding["kind"], finding["ranks"]) == ("straggler", [1])
    assert words in finding["summary"]


@pytest.mark.parametrize("variables", [None, TIMING], ids=["untimed", "timed"])
def test_like_gpus_have_no_straggler(machine, variables):
    with machine.watching(machine.fork(SCRIPT, "even_pace", 2, variables=variables)) as reports:
        assert [f for report in within(reports, 8) for f in report["findings"]] == []


def test_an_abort_that_was_not_foreseen_is_read_as_a_timeout(machine):
    """The hang is not seen, so only the backend's own last words can tell."""
    variables = {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "200"}
    log = machine.work.folder / "errors"
    with log.open("w") as file:
        command = torchrun(2, SCRIPT, "timeout")
        job = machine.work.start(command, machine.job_variables | variables, stderr=file)
    machine.work.hear()
    machine.work.tell()
    job.wait()
    chain = exception_in(log.read_text(), 0, None, -signal.SIGABRT)
    assert "timeout" in death_of(0, Exit(0.0, -signal.SIGABRT, chain=chain)).errors, log.read_text()


@pytest.mark.stand_ins_only
def test_a_job_that_calls_nccl_directly_is_judged_from_its_threads(machine):
    with machine.watching(machine.torchrun(2, "own_collectives.py", "nccl")) as reports:
        check_judged_from_threads(machine.work, reports, "NCCL called directly")
