"""Whether a process was started by a launcher that has gone since."""

from gputop_dist.probes.process import Process, Processes

# Only torchrun's agent sets the first, and only DeepSpeed's launcher the second beside RANK.
_SET_BY_LAUNCHERS = "TORCHELASTIC_RESTART_COUNT", "LOCAL_SIZE"


def has_lost_its_launcher(processes: Processes, process: Process) -> bool:
    """Ranks that a shell has started by hand never had one, so each sign here shows a launcher."""
    above = processes.all(processes.table.ancestors(process.pid))
    if not above or any(own.launcher for own in above):
        return False
    if process.is_loader_worker or any("from multiprocessing." in w for w in process.command):
        return _only_adopts(above[0]) or has_lost_its_launcher(processes, above[0])
    claim, variables = process.claim, process.environment
    if claim is None or not (claim.lightning or any(n in variables for n in _SET_BY_LAUNCHERS)):
        return False
    # A script can be its own launcher, as under Lightning or `elastic_launch`.
    others = (own for own in above if own.claim != claim and own.is_python)
    return not any(own.denied or own.has_torch() for own in others)


def _only_adopts(parent: Process) -> bool:
    """Another user's Python may have changed its title, and then cannot be told from the rest."""
    is_known = not parent.denied or parent.pid == 1 or parent.name == "systemd"
    return is_known and not parent.is_python
