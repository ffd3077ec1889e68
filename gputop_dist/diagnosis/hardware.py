"""What the GPUs and the hosts' settings have to say."""

import itertools
from collections.abc import Iterator, Sequence

from gputop_dist.diagnosis.scene import RankView, Scene
from gputop_dist.model.hardware import Gpu, Host
from gputop_dist.model.verdict import Finding
from gputop_dist.model.wording import duration, named, sentence, size

_LOW_POWER_SHARE = 0.4
_HIGH_POWER_SHARE = 0.97
_STRAY_CONTEXT_SHARE = 0.5
_LARGEST_CONTEXT = 2 << 30
_MOST_CITED = 3


def is_drawing_little(gpu: Gpu) -> bool | None:
    """A kernel that spins shows 100% utilization, but draws far less than one that computes."""
    if gpu.power is None or not gpu.power_limit:
        return None
    return gpu.power < _LOW_POWER_SHARE * gpu.power_limit


def hardware_evidence(
    scene: Scene, views: Sequence[RankView], with_traps: bool
) -> tuple[list[str], list[str]]:
    """Evidence and next steps for a hang of these ranks."""
    gpus = [(view, gpu) for view in views for gpu in scene.gpus_of(view)]
    evidence = [
        f"GPU {gpu.index} of rank {view.rank} {errors}."
        for view, gpu in gpus
        if (errors := _errors(gpu))
    ][:_MOST_CITED]
    if gpus and all((gpu.utilization or 0) >= 90 and is_drawing_little(gpu) for _, gpu in gpus):
        evidence.append("The GPUs are at full utilization and low power: they spin, not compute.")
    hosts = dict.fromkeys(view.sample.host for view, _ in gpus) if with_traps else {}
    traps = {t.name: (h, t) for h in hosts for t in scene.hosts[h].traps}
    evidence += [f"On {host}, {trap.problem}." for host, trap in traps.values()]
    return evidence, [sentence(trap.remedy) for _, trap in traps.values()]


def _errors(gpu: Gpu) -> str:
    parts = ["does not answer"] if gpu.lost else []
    if gpu.xids:
        parts.append(f"has reported Xid {', '.join(map(str, gpu.xids))}")
    if gpu.ecc_errors:
        parts.append(f"has {gpu.ecc_errors} uncorrected ECC errors")
    return " and ".join(parts)


def lost_hosts(scene: Scene) -> Iterator[Finding]:
    for host in itertools.islice((h for h in scene.hosts.values() if h.problem), 8):
        ranks = tuple(v.rank for v in scene.ranks.values() if v.sample.host == host.name)
        age = f"; its data is {duration(scene.now - host.seen_at)} old" if ranks else ""
        yield Finding("host_unreachable", ranks, f"{host.name} {host.problem}{age}.")


def gpu_findings(scene: Scene) -> Iterator[Finding]:
    users: dict[str, dict[int, list[int]]] = {}
    owners: dict[tuple[str, int], list[int]] = {}
    strays: dict[tuple[str, int], list[tuple[int, int]]] = {}
    for view in scene.ranks.values():
        sample = view.sample
        if not sample.gpus or sample.exit:
            continue
        own, *others = sample.gpus
        for use in sample.gpus:
            users.setdefault(sample.host, {}).setdefault(use.index, []).append(view.rank)
        if not own.inferred:
            owners.setdefault((sample.host, own.index), []).append(view.rank)
        for use in others:
            small = min(_LARGEST_CONTEXT, _STRAY_CONTEXT_SHARE * (own.memory or 0))
            if use.memory is not None and use.memory <= small:
                strays.setdefault((sample.host, use.index), []).append((view.rank, use.memory))
    for name, by_index in users.items():
        if host := scene.hosts.get(name):
            yield from _device_findings(host, by_index, len(scene.hosts) > 1)
    for (_, index), ranks in owners.items():
        if len(ranks) > 1:
            advice = "call torch.cuda.set_device(local_rank) before any CUDA work"
            summary = sentence(f"{named(ranks)} share GPU {index}: {advice}")
            yield Finding("gpu_shared", tuple(ranks), summary)
    for key, found in strays.items():
        if key in owners:
            ranks = [rank for rank, _ in found]
            summary = (
                f"{named(ranks, 'keeps', 'keep')} a stray context of "
                f"{size(sum(memory for _, memory in found))} on GPU {key[1]}: "
                "call set_device first, and give torch.load a map_location"
            )
            yield Finding("gpu_stray_context", tuple(ranks), sentence(summary))


def _device_findings(host: Host, users: dict[int, list[int]], name_host: bool) -> Iterator[Finding]:
    gpus = [gpu for gpu in host.gpus if gpu.index in users]
    on_host = f" on {host.name}" if name_host else ""
    for gpu in gpus:
        ranks = tuple(users[gpu.index])
        if errors := _errors(gpu):
            yield Finding("gpu_error", ranks, f"GPU {gpu.index}{on_host} {errors}.")
        # A busy GPU at its power cap is normal, and is reported once for the host below.
        if reasons := [reason for reason in gpu.throttling if reason != "power cap"]:
            heat = "" if gpu.temperature is None else f", at {gpu.temperature} C"
            summary = f"GPU {gpu.index}{on_host} is throttled ({', '.join(reasons)}){heat}."
            yield Finding("gpu_throttling", ranks, summary)
    powers = [(gpu.power, gpu.power_limit) for gpu in gpus]
    drawn = sum(power for power, limit in powers if power and limit)
    allowed = sum(limit for power, limit in powers if power and limit)
    if allowed and drawn >= _HIGH_POWER_SHARE * allowed:
        summary = (
            f"The GPUs{on_host} draw {drawn:.0f} W of their {allowed:.0f} W limit; "
            "if the machine reboots under load, lower it with `nvidia-smi -pl`."
        )
        yield Finding("gpu_power", (), summary)
