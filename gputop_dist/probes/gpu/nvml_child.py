"""The process that calls NVML, where any call can block for ever on a sick GPU.

Usage: nvml_child.py INTERVAL only|without [INDEX...]. It writes one JSON message a line, until NVML
fails or it is killed. It is run as a script and imports nothing of ours, to stay small.
"""

from __future__ import annotations

import _thread
import itertools
import json
import os
import sys
import time
import types


def _find_library(name: str) -> str | None:
    del sys.modules["ctypes.util"]
    from ctypes.util import find_library

    return find_library(name)


# pynvml imports this function and does not call it. Its module would take 2 MB and 15 ms.
sys.modules["ctypes.util"] = types.SimpleNamespace(find_library=_find_library)  # type: ignore[assignment]

import pynvml  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_THROTTLE_REASONS = {
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x20: "thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}
_LibraryMismatch = getattr(pynvml, "NVMLLibraryMismatchError", pynvml.NVMLError)
_XID_EVENTS = 0x8
_P2P_READ, _P2P_NVLINK = 0, 2
_MOST_NVLINKS = 36
_RECOVERY_ACTION_FIELD = 230
# A process that runs now and then is missing from a single one of NVML's samples.
_RATES_SECONDS = 4
_COMPUTING = "ComputeRunningProcesses", "MPSComputeRunningProcesses"
# nvml.h, nvmlGpmMetricId_t. The first are percentages, and the second are in MiB a second.
_SHARE_METRICS = {"sm": 2, "tensor": 5, "memory_bandwidth": 10}
_RATE_METRICS = {"pcie_sent": 20, "pcie_received": 21, "nvlink_received": 60, "nvlink_sent": 61}
_MOST_MIB_A_SECOND = 1e8
# GPM wants over 0.1 s between samples, and a single report should have its figures too.
_FIRST_PAUSE = 0.15
_FLUSH_SECONDS = 1.0
_output = open(sys.stdout.fileno(), "wb", 1 << 16, closefd=False)  # noqa: SIM115


def send(**message: object) -> None:
    """Each write wakes the monitor, so the messages of one round go together."""
    _output.write(json.dumps(message).encode() + b"\n")
    if message["type"] not in ("next", "reading"):
        _output.flush()


def flush_often() -> None:
    """While a call blocks, this tells the monitor which GPU it is for."""
    while True:
        time.sleep(_FLUSH_SECONDS)
        _output.flush()


class Handle:
    """A card or a MIG instance, of which any question may fail."""

    def __init__(self) -> None:
        self.handle: Any = None
        self.lost = False
        self._missing: set[object] = set()
        """Each with its number of arguments, by which pynvml picks a version."""

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(*arguments)
        except pynvml.NVMLError as error:
            self.lost |= error.value == pynvml.NVML_ERROR_GPU_IS_LOST
            if error.value == pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
                self._missing.add((function, len(arguments) - 1))
            return None
        except _LibraryMismatch:
            self._missing.add((function, len(arguments) - 1))
            return None

    def get(self, name: str, *arguments: object) -> Any:
        function = getattr(pynvml, f"nvmlDeviceGet{name}", None)
        if function is None or self.handle is None or (function, len(arguments)) in self._missing:
            return None
        return self.call(function, self.handle, *arguments)

    def either(self, name: str, older_name: str, *arguments: object) -> Any:
        value = self.get(name, *arguments)
        return self.get(older_name, *arguments) if value is None else value

    def memory(self) -> dict[str, object]:
        # The first version counts the driver's own reserve as used.
        memory = self.get("MemoryInfo", pynvml.nvmlMemory_v2) or self.get("MemoryInfo")
        if memory is None or memory.total <= 0:
            return {}
        return {"memory_used": memory.used, "memory_total": memory.total}

    def processes(self, *names: str) -> dict[int, int | None]:
        # With an older driver, pynvml's unversioned names raise an error that is no NVMLError.
        lists = [self.either(f"{name}_v3", f"{name}_v2") for name in names]
        return {process.pid: process.usedGpuMemory for found in lists for process in found or ()}


class ActivityMeter:
    """GPM gives each figure for the time between two samples, so two buffers take turns."""

    def __init__(self, card: Handle, metrics: dict[str, int], instance: int | None = None) -> None:
        self._card, self._instance = card, instance
        self._buffers = [card.call(pynvml.nvmlGpmSampleAlloc) for _ in range(2)]
        self._has_older = False
        self._query = query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(metrics)
        self._answers = {name: query.metrics[at] for at, name in enumerate(metrics)}
        for name, answer in self._answers.items():
            answer.metricId = metrics[name]

    def read(self) -> dict[str, int] | None:
        self._buffers.reverse()
        (older, newer), card, had_older = self._buffers, self._card, self._has_older
        if older is None or newer is None:
            return None
        if self._instance is None:
            taken = card.call(pynvml.nvmlGpmSampleGet, card.handle, newer)
        else:
            taken = card.call(pynvml.nvmlGpmMigSampleGet, card.handle, self._instance, newer)
        self._has_older = taken is not None
        self._query.sample1, self._query.sample2 = older, newer
        if not (had_older and self._has_older and card.call(pynvml.nvmlGpmMetricsGet, self._query)):
            return None
        figures = {}
        for name, answer in self._answers.items():
            # Each figure can fail by itself. A NaN fails the comparison.
            if answer.nvmlReturn == 0 and 0 <= (value := answer.value) < _MOST_MIB_A_SECOND:
                is_share = name in _SHARE_METRICS
                figures[name] = (
                    min(100, round(value)) if is_share else int(float(f"{value * 2**20:.3g}"))
                )
        return figures or None


class Device(Handle):
    def __init__(self, index: int) -> None:
        super().__init__()
        self.index = index
        self.xids: set[int] = set()
        self.handle = self.call(pynvml.nvmlDeviceGetHandleByIndex, index)
        pci = self.get("PciInfo")
        self.identity = {
            "index": index,
            "uuid": _text(self.get("UUID")),
            "name": _text(self.get("Name")),
            # NVML pads the PCI domain to eight digits, and the kernel to four.
            "bus_id": _text(pci and pci.busId).lower()[-12:],
        }
        # The mode cannot change while a process has the GPU open.
        has_mig = (self.get("MigMode") or [0])[0] == pynvml.NVML_DEVICE_MIG_ENABLE
        self._slots = (self.get("MaxMigDeviceCount") or 0) if has_mig else 0
        support = self.handle and self.call(pynvml.nvmlGpmQueryDeviceSupport, self.handle)
        self.has_gpm = bool(support and support.isSupportedDevice)
        self._meters: dict[int | None, ActivityMeter] = {}

    def _activity(self, instance: int | None) -> dict[str, int] | None:
        """`instance` is the id of a GPU instance. The links are the card's, and so not its own."""
        if self.has_gpm and instance not in self._meters:
            metrics = _SHARE_METRICS | (_RATE_METRICS if instance is None else {})
            self._meters[instance] = ActivityMeter(self, metrics, instance)
        return self._meters[instance].read() if self.has_gpm else None

    def instances(self) -> list[dict[str, object]]:
        """They can be made and destroyed at any time, so their handles are not kept."""
        found, activities = [], dict[int, object]()
        for slot in range(self._slots):
            own = Handle()
            own.handle = self.get("MigDeviceHandleByIndex", slot)
            if own.handle is None:
                continue
            # Several compute instances can share one GPU instance, which has to be sampled once.
            if (shared := own.get("GpuInstanceId")) is not None and shared not in activities:
                activities[shared] = self._activity(shared)
            identity = {"uuid": _text(own.get("UUID")), "name": _text(own.get("Name"))}
            uses = {"processes": own.processes(*_COMPUTING), "activity": activities.get(shared)}
            found.append({"number": slot, **identity, **own.memory(), **uses})
        return found

    def figures(self) -> dict[str, object]:
        self.lost &= self.handle is None
        memory, rates = self.memory(), self.get("UtilizationRates")
        power, limit = self.get("PowerUsage"), self.get("EnforcedPowerLimit")
        reasons = self.either("CurrentClocksEventReasons", "CurrentClocksThrottleReasons") or 0
        return self.identity | {
            **memory,
            "activity": None if self._slots else self._activity(None),
            "utilization": None if rates is None else rates.gpu,
            "memory_activity": None if rates is None else rates.memory,
            "power": None if power is None else round(power / 1000, 1),
            "power_limit": limit / 1000 if limit else None,
            "temperature": self.either("TemperatureV", "Temperature", 0),
            "throttling": [name for bit, name in _THROTTLE_REASONS.items() if reasons & bit],
            "ecc_errors": self.get(
                "TotalEccErrors",
                pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
                pynvml.NVML_VOLATILE_ECC,
            ),
            "xids": sorted(self.xids),
            "recovery_action": self._recovery_action(),
            "lost": self.lost,
        }

    def _recovery_action(self) -> int | None:
        fields = self.get("FieldValues", [_RECOVERY_ACTION_FIELD])
        # An older driver answers the call, and marks the field as one that it does not know.
        return fields[0].value.uiVal if fields and fields[0].nvmlReturn == 0 else None

    def reading(self) -> dict[str, object]:
        found: dict[str, object] = {"time": time.time(), "gpu": self.figures()}
        computing = self.processes(*_COMPUTING)
        found |= {"instances": self.instances()} if self._slots else {}
        graphics = self.processes("GraphicsRunningProcesses")
        rates = self.rates() if len(computing | graphics) > 1 else None
        return found | {"processes": computing, "graphics": graphics, "rates": rates}

    def rates(self) -> dict[int, tuple[int, int]] | None:
        """Each process's highest utilization and memory activity of late."""
        found: dict[int, tuple[int, int]] = {}
        for sample in (
            self.get("ProcessUtilization", int(1e6 * (time.time() - _RATES_SECONDS))) or ()
        ):
            kernels, memory = found.get(sample.pid, (0, 0))
            found[sample.pid] = max(kernels, sample.smUtil), max(memory, sample.memUtil)
        return found or None

    def links(self) -> dict[str, object]:
        states = (self.get("NvLinkState", link) for link in range(_MOST_NVLINKS))
        return {
            "nvlinks_up": sum(map(bool, states)),
            "pcie_width": self.get("CurrPcieLinkWidth"),
            "pcie_max_width": self.get("MaxPcieLinkWidth"),
        }


def _text(value: str | bytes | None) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value or ""


def watch_xids(devices: list[Device]) -> Any:
    try:
        events = pynvml.nvmlEventSetCreate()
    except pynvml.NVMLError:
        return None
    for device in devices:
        try:
            if device.handle is not None:
                pynvml.nvmlDeviceRegisterEvents(device.handle, _XID_EVENTS, events)
        except pynvml.NVMLError:
            continue
    return events


def collect_xids(events: Any, devices: list[Device]) -> None:
    for _ in range(64 if events else 0):
        try:
            event = pynvml.nvmlEventSetWait_v2(events, 0)
            index = pynvml.nvmlDeviceGetIndex(event.device)
        except pynvml.NVMLError:
            return
        for device in devices:
            if device.index == index:
                device.xids.add(event.eventData)


def serve(interval: float, only: bool, indices: set[int]) -> None:
    _thread.start_new_thread(flush_often, ())
    pynvml.nvmlInit()
    devices = []
    for index in sorted(indices if only else set(range(pynvml.nvmlDeviceGetCount())) - indices):
        send(type="next", index=index)
        devices.append(Device(index))
    send(type="next", index=None)
    events = watch_xids(devices)
    for round_number in itertools.count():
        collect_xids(events, devices)
        for device in devices:
            send(type="next", index=device.index)
            send(type="reading", **device.reading())
        send(type="round")
        if round_number == 0:
            pairs = [(a, b) for a, b in itertools.combinations(devices, 2) if b.handle is not None]
            send(
                type="topology",
                links={device.index: device.links() for device in devices},
                p2p=[[a.index, b.index, a.get("P2PStatus", b.handle, _P2P_READ)] for a, b in pairs],
                over_nvlink=[
                    [a.index, b.index]
                    for a, b in pairs
                    if a.get("P2PStatus", b.handle, _P2P_NVLINK) == pynvml.NVML_P2P_STATUS_OK
                ],
            )
        is_early = round_number == 0 and any(device.has_gpm for device in devices)
        time.sleep(_FIRST_PAUSE if is_early else interval)


def main() -> None:
    try:
        serve(float(sys.argv[1]), sys.argv[2] == "only", set(map(int, sys.argv[3:])))
    except pynvml.NVMLError as error:
        send(type="failure", code=error.value, text=str(error))
    os._exit(0)


if __name__ == "__main__":
    main()
