"""The process that calls NVML, where any call can block for ever on a sick GPU.

Usage: nvml_child.py INTERVAL only|without [INDEX...]. It writes one JSON message a line, until NVML
fails or it is killed. It is run as a script and imports nothing of ours, to stay small.
"""

from __future__ import annotations

import itertools
import json
import os
import sys
import time

import pynvml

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
_unsent: list[str] = []


def send(**message: object) -> None:
    # Another message follows a reading at once, and each write wakes the monitor.
    _unsent.append(json.dumps(message) + "\n")
    if message["type"] != "reading":
        print(end="".join(_unsent), flush=True)
        _unsent.clear()


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        self.lost = False
        self.xids: set[int] = set()
        self._missing: set[object] = set()
        """Each with its number of arguments, by which pynvml picks a version."""
        self.handle = self._call(pynvml.nvmlDeviceGetHandleByIndex, index)
        pci = self.get("PciInfo")
        self.identity = {
            "index": index,
            "uuid": _text(self.get("UUID")),
            "name": _text(self.get("Name")),
            # NVML pads the PCI domain to eight digits, and the kernel to four.
            "bus_id": _text(pci and pci.busId).lower()[-12:],
        }

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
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
        return self._call(function, self.handle, *arguments)

    def either(self, name: str, older_name: str, *arguments: object) -> Any:
        value = self.get(name, *arguments)
        return self.get(older_name, *arguments) if value is None else value

    def figures(self) -> dict[str, object]:
        self.lost &= self.handle is None
        # The first version counts the driver's own reserve as used.
        memory = self.get("MemoryInfo", pynvml.nvmlMemory_v2) or self.get("MemoryInfo")
        rates = self.get("UtilizationRates")
        has_memory = memory is not None and memory.total > 0
        power, limit = self.get("PowerUsage"), self.get("EnforcedPowerLimit")
        reasons = self.either("CurrentClocksEventReasons", "CurrentClocksThrottleReasons") or 0
        return self.identity | {
            "memory_used": memory.used if has_memory else None,
            "memory_total": memory.total if has_memory else None,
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
        computing = self.processes("ComputeRunningProcesses", "MPSComputeRunningProcesses")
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

    def processes(self, *names: str) -> dict[int, int | None]:
        # With an older driver, pynvml's unversioned names raise an error that is no NVMLError.
        lists = [self.either(f"{name}_v3", f"{name}_v2") for name in names]
        return {process.pid: process.usedGpuMemory for found in lists for process in found or ()}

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
        time.sleep(interval)


def main() -> None:
    try:
        serve(float(sys.argv[1]), sys.argv[2] == "only", set(map(int, sys.argv[3:])))
    except pynvml.NVMLError as error:
        send(type="failure", code=error.value, text=str(error))
    os._exit(0)


if __name__ == "__main__":
    main()
