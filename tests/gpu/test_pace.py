"""Where the time of NCCL jobs goes, and how fast they step."""

import pytest

from tests.support.jobs import marked_line
from tests.support.rates import assert_true_rate, findings_of, with_shares
from tests.support.tool import first

SCRIPT = "paces.py"


def watch(machine, scenario, variables=None):
    pid = machine.fork(SCRIPT, scenario, 2, "nccl", variables=variables)
    return machine.watching(pid, hang_after=None)


@pytest.mark.parametrize("name", ["buckets", "accumulation", "fused", "fsdp1", "fsdp2", "pipeline"])
def test_the_true_rate_of_steps(machine, name):
    with watch(machine, name) as reports:
        assert_true_rate(reports, machine.work, "optimizer")


def test_backward_is_told_though_another_thread_runs_it(machine):
    with watch(machine, "parts") as reports:
        shares = with_shares(reports, 200)["ranks"][0]["time_shares"]
    sleeps = {"data": 0.3, "forward": 0.2, "backward": 0.3, "optimizer": 0.2}
    total = sum(shares[part] for part in sleeps)
    assert {part: shares[part] / total for part in sleeps} == pytest.approx(sleeps, abs=0.08)


def test_a_loss_on_the_gpu_is_left_for_a_float(machine):
    with watch(machine, "epochs") as reports:
        progress = first(reports, lambda r: r["ranks"][0]["progress"])["ranks"][0]["progress"]
    assert progress["loss"] == 0.5 and "`train_loss`" in progress["source"]


@pytest.mark.stand_ins_only
@pytest.mark.parametrize("timed", [True, False])
def test_a_wait_for_peers_is_kept_apart_or_said_not_to_be(machine, timed):
    with watch(machine, "uneven_gpus", {"TORCH_NCCL_ENABLE_TIMING": str(int(timed))}) as reports:
        fast, slow = with_shares(reports, 200)["ranks"]
    assert fast["profile"]["gpu_includes_peers"] is not timed
    assert slow["time_shares"]["gpu"] > 0.7
    assert fast["time_shares"]["communication"] == pytest.approx(0.72 * timed, abs=0.15)


def test_a_straggler_is_told_with_what_it_does_more_of(machine):
    with watch(machine, "one_rank_does_more") as reports:
        finding = findings_of(first(reports, lambda report: report["findings"]))["straggler"]
    assert finding["ranks"] == [1]
    assert f"in augment ({SCRIPT}:{marked_line(SCRIPT, 'augment')})" in finding["summary"]
