"""What ports make of a verdict and of the warnings, in generated jobs on several hosts."""

import pytest
from msgspec.structs import replace

from gputop_dist.model.hardware import Gpu, GpuActivity, GpuUse, instance_index
from gputop_dist.model.network import Port
from gputop_dist.monitor.history import History
from gputop_dist.report.explain.findings import finding_text
from gputop_dist.report.resources import resource_lines
from gputop_dist.report.spans import as_text, line_width
from gputop_dist.sources.recording.format.decoder import Decoder
from gputop_dist.sources.recording.format.encoder import Encoder
from tests.simulated.test_metrics import series_of
from tests.support.programs import inject, parallel_job
from tests.support.simulation import Simulation

GIGABIT = 10**9
FINE = Port("mlx5_0:1", "infiniband", "up", model="a", rate=400 * GIGABIT, errors=())


def view_of(fault, *ports, ranks_a_host=2, edit=lambda snapshot: snapshot):
    """Rank 1 of 4 has the fault. Each host's ports have times that count from the last move."""
    program = parallel_job("nccl", 4)
    assert inject(program, fault, 1, 13)
    simulation, history = Simulation(program, ranks_a_host=ranks_a_host), History(None)

    def placed(port, number):
        times = {name: getattr(port, name) for name in ("fine_until", "was_down_at", "erred_at")}
        times = {
            name: at if at is None else simulation.last_move + at for name, at in times.items()
        }
        ranks = range(number * ranks_a_host, (number + 1) * ranks_a_host)
        return replace(port, ranks=tuple(ranks), **times)

    for later in (1, 2, 3, 200):
        snapshot = simulation.snapshot(simulation.last_move + later)
        hosts = (
            replace(host, ports=own and tuple(placed(port, at) for port in own))
            for at, (host, own) in enumerate(zip(snapshot.hosts, ports, strict=True))
        )
        view = history.view_of(edit(replace(snapshot, hosts=tuple(hosts))))
    return view


def down(fine_until=-1, was_down_at=200, state="no_link", **more):
    return replace(
        FINE, state=state, downs=1, fine_until=fine_until, was_down_at=was_down_at, **more
    )


@pytest.mark.parametrize(
    ("port", "is_named"),
    [
        (down(), True),
        (down(fine_until=None), True),
        (down(state="up", was_down_at=2), True),
        (down(state="up", fine_until=-200, was_down_at=-190), False),
        (down(fine_until=150), False),
        (replace(FINE, sent=0, received=0), False),
        (replace(FINE, errors=(("symbol_error", 9),), erred_at=1), False),
    ],
    ids=["cut", "before we came", "flapped", "long before", "long after", "still", "erring"],
)
def test_only_a_port_that_was_down_as_the_hang_began_is_named(port, is_named):
    view = view_of("transport", [FINE], [port])
    assert view.verdict.identity == ("hung", "transport", ())
    named = f"Port mlx5_0:1 on {view.snapshot.hosts[1].name} "
    assert (named in view.explanation.summary, "Port" in view.explanation.summary) == (
        is_named,
    ) * 2


def test_of_two_ends_of_a_cable_the_one_that_is_switched_off_comes_first():
    view = view_of("transport", [down()], [down(state="switched_off")])
    first, second = view.explanation.summary.partition(" Port ")[2].split("; ")
    assert first.endswith("is switched off") and second.endswith("is down, with no link.")
    assert [finding.ranks for finding in view.assessment.findings] == [(2, 3), (0, 1)]


def test_many_ports_that_are_down_lead_to_their_switch():
    words = view_of("transport", *[[down()]] * 4, ranks_a_host=1).explanation
    assert words.summary.endswith("; 2 more too.") and "switch that" in words.next_steps[0]


@pytest.mark.parametrize("joins_ranks_here", [False, True])
def test_ranks_of_one_host_need_only_the_ports_that_connect_them(joins_ranks_here):
    view = view_of("transport", [down(joins_ranks_here=joins_ranks_here)], ranks_a_host=4)
    assert ("Port" in view.explanation.summary) == joins_ranks_here


def test_a_port_takes_no_blame_from_a_rank_that_never_made_the_call():
    view = view_of("lock", [FINE], [down()])
    assert view.verdict.identity == ("hung", "absent", (1,)) and view.verdict.network is None
    assert [finding.kind for finding in view.assessment.findings] == ["link_error"]


def test_a_rank_whose_last_data_was_cut_off_is_not_blamed_for_its_gpu():
    assert view_of("device", [FINE], [FINE]).verdict.identity == ("hung", "device", (1,))
    view = view_of("device", [FINE], [down()])
    assert view.verdict.identity == ("hung", "transport", ()) and "Port" in view.explanation.summary


def test_nor_is_one_that_has_also_posted_a_recv():
    pipeline = Simulation(parallel_job("nccl", 1, 1, 2))
    stage = pipeline.snapshot(pipeline.last_move).ranks[1]
    recv = next(entry.operation for entry in stage.history if entry.operation.op == "recv")
    pipe = replace(stage.groups[1], p2p_count=1, in_flight=True, completed=None)

    def with_a_recv(snapshot):
        first, stuck, *others = snapshot.ranks
        at = next(at for at, entry in enumerate(stuck.history) if not entry.retired)
        posted = replace(stuck.history[at], operation=recv, seq=0, p2p_seq=1)
        posted = replace(posted, created=stuck.history[at - 1].completed)
        later = (replace(entry, id=entry.id + 1) for entry in stuck.history[at:])
        stuck = replace(stuck, history=(*stuck.history[:at], posted, *later))
        stuck = replace(stuck, groups=(*stuck.groups, pipe))
        return replace(snapshot, ranks=(first, stuck, *others))

    found = [view_of("device", [FINE], [port], edit=with_a_recv) for port in (FINE, down())]
    assert [view.verdict.identity[1:] for view in found] == [("device", (1,)), ("transport", ())]


@pytest.mark.parametrize("second", [[FINE], None, [], [replace(FINE, state="unknown")]])
def test_all_ports_are_called_up_only_if_each_hosts_were_read(second):
    evidence = " ".join(view_of("transport", [FINE], second).explanation.evidence)
    assert ("Every port" in evidence) == (second == [FINE])


def at(gigabits, number=0, **more):
    return replace(FINE, name=f"mlx5_{number}:1", rate=gigabits * GIGABIT, **more)


@pytest.mark.parametrize(
    ("ports", "slow"),
    [
        ([[at(400)], [at(100)]], [(2, 3)]),
        ([[at(400), at(200, 1)]] * 2, []),
        ([[at(400)], [at(200, model="older")]], []),
        ([[at(200)], [at(200)], [at(200)], [at(400)]], []),
        ([[at(200, best_rate=400 * GIGABIT)], [at(200)]], [(0, 1)]),
        ([[at(400), at(400, 1), at(100, 2)]], [(0, 1, 2, 3)]),
        ([[at(400, has_carried=True), at(100, 1)]], []),
        ([[at(100, model=""), at(1, 1, model="")]], []),
    ],
    ids=[
        *("than its namesake", "alike on each host", "another model", "one newer host"),
        *("than it was", "than its siblings", "open but idle", "two plain interfaces"),
    ],
)
def test_a_port_is_slow_only_beside_its_like(ports, slow):
    found = view_of("lock", *ports, ranks_a_host=4 // len(ports)).assessment.findings
    assert [finding.ranks for finding in found] == slow
    assert all(" Gb/s, where " in finding_text(finding) for finding in found)


def with_a_gpu(snapshot):
    activity = GpuActivity(80, 40, None, 105 * GIGABIT, 52 * GIGABIT, 400_000_000, 4 * GIGABIT)
    gpus = Gpu(0, "", activity=activity), Gpu(instance_index(1, 2), "", activity=GpuActivity(7))
    ranks = (replace(s, gpus=(GpuUse(gpus[s.rank % 2].index, None),)) for s in snapshot.ranks)
    hosts = (replace(host, gpus=gpus) for host in snapshot.hosts)
    return replace(snapshot, ranks=tuple(ranks), hosts=tuple(hosts))


def test_ports_and_activity_reach_the_screen_the_metrics_and_a_recording():
    broken = down(name="\x1b[2J", rate=None, errors=(("symbol_error", 9),))
    ports = [replace(FINE, sent=41 * GIGABIT, received=9_500_000_000), broken]
    view = view_of("transport", ports, ranks_a_host=4, edit=with_a_gpu)
    lines = resource_lines(view, 78, 20, None, False)
    text = " ".join(as_text(lines, ascii_only=True).split())
    assert max(map(line_width, lines)) <= 78 and "\x1b" not in text
    assert "SM 80% tensor 40% DRAM - NVLink ^105 v52 GB/s PCIe ^0.4 v4.0 GB/s GPU 1:2 SM 7%" in text
    assert "Port mlx5_0:1 up 400 Gb/s ^41 v9.5 GB/s InfiniBand" in text
    assert "is down, with no link; symbol_error +9" in text

    series, host = series_of(view), view.snapshot.hosts[0].name
    figures = {key[0]: value for key, value in series.items() if key[1:] == (host, FINE.name)}
    assert list(figures.values()) == [1, 4e11, 41e9, 9.5e9, 0]
    assert (series["port_up", host, "\\x1b[2J"], series["findings", "link_error"]) == (0, 1)
    assert [series["gpu_sm_activity_ratio", host, gpu] for gpu in ("0", "1:2")] == [0.8, 0.07]
    assert series["gpu_nvlink_sent_bytes_per_second", host, "0"] == 105e9
    assert ("gpu_memory_bandwidth_ratio", host, "0") not in series
    assert Decoder().decode(Encoder().encode(view.snapshot)).hosts == view.snapshot.hosts
