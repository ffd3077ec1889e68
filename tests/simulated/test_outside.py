"""Jobs whose memory may not be read, from made-up figures of their threads and GPUs."""

import pytest
from msgspec.structs import replace

from gputop_dist.model.exterior import Exterior, Motion
from gputop_dist.model.hardware import Gpu, GpuUse, Host
from gputop_dist.model.snapshot import Job, RankSample, Snapshot
from gputop_dist.monitor.history import History

STILL, TICKS, SPINS, COMPUTES = Motion(), Motion(0.002, 0, 10), Motion(1.0), Motion(0.9, 0, 10)
ASLEEP = Exterior(
    1.0, STILL, "lock", True, STILL, STILL, None, "", STILL, False, None, 0, None, None
)
IDLE_GPU, WAITING_GPU, WORKING_GPU = (0, 0, 30), (100, 0, 90), (100, 50, 300)


def on_cpu(**changes):
    return replace(ASLEEP, **changes), None


def on_gpu(gpu, **changes):
    changes = {"gloo": None, "has_nccl": True, "autograd": STILL, "autograd_wait": "lock"} | changes
    return replace(ASLEEP, **changes), gpu


LOCKED = on_cpu()
SLEEPS = on_cpu(main_wait="sleep")
POLLS = on_cpu(main_wait="sleep", main=TICKS)
IN_STORE = on_cpu(main_wait="poll")
BURNS = on_cpu(main_wait="", main=SPINS)
TRAINS = on_cpu(main=TICKS, gloo=TICKS, socket_bytes=500)
BEATS = on_cpu(others=TICKS, gloo=TICKS, socket_bytes=500)
POLLS_AND_BEATS = on_cpu(main_wait="sleep", main=TICKS, others=TICKS, gloo=TICKS, socket_bytes=500)
POLLS_A_STORE = on_cpu(main_wait="sleep", main=TICKS, socket_bytes=500)
# NCCL's proxy thread has no name, and spins for as long as a collective is pending.
IN_NCCL = on_gpu(WAITING_GPU, main_wait="", main=SPINS, others=SPINS, main_leads=False)
IDLES = on_gpu(IDLE_GPU)
LISTENS = on_gpu(IDLE_GPU, main_wait="poll", autograd=None)
SERVES = on_gpu(WAITING_GPU, main_wait="", main=SPINS, autograd=None)
STEPS = on_gpu(WORKING_GPU, main=COMPUTES, autograd=TICKS)
HOOK_POLLS = on_gpu(IDLE_GPU, others=TICKS, autograd=TICKS, autograd_wait="sleep")
BACKWARD_SPINS = on_gpu(WAITING_GPU, main=TICKS, autograd=Motion(1.0, 0, 10), autograd_wait="")
HOOK_TIMES_OUT = on_gpu(IDLE_GPU, others=TICKS, autograd=TICKS)
LIGHT = on_gpu((40, 0, 60), main_wait="", main=SPINS, autograd=None)
SENDS = on_gpu(WAITING_GPU, main_wait="", main=SPINS, socket_bytes=1 << 27)
EVALUATES = on_gpu(WORKING_GPU, main_wait="", main=SPINS)


def verdicts(ranks, world_size=None, seconds=310, shared=False, **fields):
    history, job = History(None), Job(1, "torchrun", world_size=world_size or len(ranks))
    gpus = tuple(
        Gpu(at, f"GPU-{at}", "", "", 1, 2, gpu[0], gpu[2], 350, memory_activity=gpu[1])
        for at, (_, gpu) in enumerate(ranks)
        if gpu
    )
    for now in (*range(1000, 1012), *range(1012, 1000 + seconds, 7)):
        samples = tuple(
            RankSample(
                rank, "node", now, pid=100 + rank, still_since=1000, looks=now - 999,
                gpus=(GpuUse(0 if shared else rank, 1),) if gpu else (), uses_cuda=bool(gpu),
                exterior=exterior, **fields,
            )
            for rank, (exterior, gpu) in enumerate(ranks)
        )  # fmt: skip
        host = Host("node", now, gpus=gpus, gpus_seen_at=now)
        yield history.view_of(Snapshot(now, job, samples, (host,)))


NOBODY, UNKNOWN = ("hung", "no_progress", ()), ("unknown", None, ())
CASES = {
    "gloo trains": ([TRAINS, TRAINS], ("healthy", None, ())),
    "nccl trains": ([STEPS, STEPS], ("healthy", None, ())),
    "one GPU idles": ([IN_NCCL, IDLES, IN_NCCL], ("hung", "absent", (1,))),
    "two GPUs idle": ([IN_NCCL, IDLES, IDLES], NOBODY),
    "one of two may wait in gloo": ([IN_NCCL, on_gpu(IDLE_GPU, gloo=STILL)], NOBODY),
    "one of two may wait in the store": ([IN_NCCL, on_gpu(IDLE_GPU, main_wait="poll")], NOBODY),
    "all GPUs spin": ([IN_NCCL, IN_NCCL], NOBODY),
    "one rank evaluates": ([EVALUATES, IN_NCCL], ("waiting", "busy", (0,))),
    "all ranks evaluate": ([EVALUATES, EVALUATES], UNKNOWN),
    "hooks poll inside backward": ([HOOK_POLLS, HOOK_POLLS], NOBODY),
    "backward spins beside a lively main thread": ([BACKWARD_SPINS, BACKWARD_SPINS], NOBODY),
    "hooks wait with a timeout": ([HOOK_TIMES_OUT, HOOK_TIMES_OUT], UNKNOWN),
    "a small model serves": ([LIGHT, LIGHT], UNKNOWN),
    "a slow network is kept busy": ([SENDS, SENDS], UNKNOWN),
    "all GPUs spin in start-up": ([SERVES, SERVES], NOBODY),
    "a server has no request": ([LISTENS, SERVES], UNKNOWN),
    "servers wait on their queues": ([on_gpu(IDLE_GPU, autograd=None)] * 2, UNKNOWN),
    "a notebook rests": ([IDLES], UNKNOWN),
    "one rank sleeps": ([LOCKED, SLEEPS], ("hung", "absent", (1,))),
    "all sleep alike": ([LOCKED, LOCKED, LOCKED], NOBODY),
    "a victim polls for a rank on a lock": ([LOCKED, POLLS, LOCKED], NOBODY),
    "a victim waits in the store": ([LOCKED, IN_STORE, LOCKED], UNKNOWN),
    "one of two burns CPU": ([BURNS, LOCKED], UNKNOWN),
    "one of three burns CPU": ([BURNS, LOCKED, LOCKED], ("waiting", "busy", (0,))),
    "only a heartbeat goes on": ([BEATS, BEATS], UNKNOWN),
    "all poll beside a heartbeat": ([POLLS_AND_BEATS, POLLS_AND_BEATS], UNKNOWN),
    "all poll the store": ([POLLS_A_STORE, POLLS_A_STORE], UNKNOWN),
    "one rank stops and the other goes on": ([STEPS, IDLES], UNKNOWN),
}


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_and_all_that_came_before_it(name):
    ranks, wanted = CASES[name]
    seen = [view.verdict for view in verdicts(ranks)]
    assert seen[-1].identity == wanted
    assert {verdict.ranks for verdict in seen} <= {(), wanted[2]}
    assert {verdict.status for verdict in seen} <= {"unknown", "waiting", wanted[0]}


def test_a_job_that_cannot_be_judged_is_warned_of():
    *_, last = verdicts([BEATS, BEATS], seconds=70)
    assert [finding.kind for finding in last.assessment.findings] == ["no_advance"]


def test_a_late_attach_waits_out_the_threshold_unless_the_sockets_date_the_stop():
    undated = next(view for view in verdicts([IN_NCCL, IDLES]) if view.assessment.settled)
    assert undated.verdict.status == "hung" and undated.snapshot.time >= 1059
    assert "or earlier" in undated.explanation.summary
    old = on_cpu(traffic_at=400.0)
    dated = next(view for view in verdicts([old, old]) if view.assessment.settled)
    assert (dated.verdict.status, dated.verdict.since, dated.snapshot.time) == ("hung", 400, 1002)


def test_ranks_on_other_hosts_may_be_working():
    *_, last = verdicts([IN_NCCL, IN_NCCL], world_size=4)
    assert last.verdict.identity == UNKNOWN and "out of sight" in last.explanation.summary


def test_a_gpu_that_ranks_share_sets_none_apart():
    *_, last = verdicts([IN_NCCL, IDLES], shared=True)
    assert last.verdict.identity == UNKNOWN


def test_a_rank_whose_number_is_a_guess_is_told_by_its_pid():
    *_, last = verdicts([IN_NCCL, IDLES], rank_inferred=True)
    assert (
        last.verdict.identity == NOBODY
        and "process 101 has an idle GPU" in last.explanation.summary
    )
