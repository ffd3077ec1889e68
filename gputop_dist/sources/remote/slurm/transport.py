"""Starts the steps, and hears from Slurm when the job is over."""

import os
import re
import selectors
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gputop_dist.sources.lanes import Lane
from gputop_dist.sources.remote.link import Link
from gputop_dist.sources.remote.slurm import allocation
from gputop_dist.sources.remote.slurm.step import NO_GPUS, Step, TaskLink, framed
from gputop_dist.sources.remote.transport import Machine, Transport

_OPTIONS = (
    *("--overlap", "--mem=0", "--cpus-per-task=1", "--ntasks-per-node=1", "--mpi=none"),
    # One reader's end, or one node's, must not end the others.
    *("--kill-on-bad-exit=0", "--wait=0", "--no-kill"),
    *("--label", "--input=all", "--quiet", "--job-name=gputop-dist", "--chdir=/"),
)
_COMPLETING_SECONDS = 20


class _Plan(NamedTuple):
    """Links with the same plan share a step."""

    gpu_request: str
    component: int | None
    """A step runs in one component of a heterogeneous job."""
    only_host: str | None
    was_silent: bool
    """One node that does not start holds up its whole step, so those go apart."""
    script: str
    selector: selectors.BaseSelector


class Slurm(Transport):
    is_scheduled = True
    sends_reader = False
    most_connecting = 1 << 20

    def __init__(self, job: str) -> None:
        name, self._ids, self._nodes = allocation.allocation_of(job)
        self.job_name = f"Slurm job {name}"
        by_size = sorted(self._nodes.values(), key=lambda share: -share.gpus)
        self._fewest_gpus = {share.component: share.gpus for share in by_size}
        # Where GPUs cannot be shared, to hold them would keep the job's next step waiting.
        self._without_gpus = set() if allocation.overlaps_fully() else set(self._nodes)
        self._machines = [Machine(node, is_named=own.is_named) for node, own in self._nodes.items()]
        self._last_links: dict[str, TaskLink] = {}
        self._waiting: dict[_Plan, list[TaskLink]] = defaultdict(list)
        self._steps: dict[Step, _Plan] = {}
        self._asker = Lane()

    def machines(self) -> Sequence[Machine]:
        if self.outcome and not self._machines[0].ending:
            self._machines = [machine._replace(ending=self.outcome) for machine in self._machines]
        return self._machines

    def node_arguments(self) -> str:
        return 'node --task "$SLURM_PROCID"'

    def job_variables(self) -> dict[str, list[str]]:
        return {"SLURM_JOB_ID": self._ids}

    def note_loss(self) -> None:
        self._asker.start(self._ask_if_over)

    def remedy(self, complaint: str) -> str:
        return "check that the job is yours and runs; `srun --overlap` needs Slurm 22.05 or later"

    def open(
        self, host: str, script: str, selector: selectors.BaseSelector, on_data: Callable[[], None]
    ) -> Link:
        before, link = self._last_links.get(host), TaskLink(host, on_data)
        self._last_links[host] = link
        was_silent = before is not None and not before.was_heard
        request = self._gpu_request(host)
        only_host = host if request.startswith("--gpus") else None
        plan = _Plan(request, self._nodes[host].component, only_host, was_silent, script, selector)
        self._waiting[plan].append(link)
        return link

    def flush(self) -> None:
        while self._waiting:
            plan, links = self._waiting.popitem()
            command = self._srun([link.host for link in links], plan)
            self._steps[Step(command, links, plan.selector)] = plan
        for step, plan in list(self._steps.items()):
            step.flush()
            if step.is_held_up and (started := step.give_up()):
                self._waiting[plan._replace(was_silent=False)] += started
            if step.lacks_gpus:
                self._without_gpus.update(step.links)
                self._waiting[plan._replace(gpu_request=NO_GPUS)] += step.links.values()
            if not step.is_used:
                step.close(0.2)
                del self._steps[step]

    def close(self) -> None:
        for step in self._steps:
            step.close(1.0)

    def _gpu_request(self, host: str) -> str:
        """A step would inherit the job's request. It needs just the GPUs that its nodes hold.

        Slurm refuses more on each node than the job's poorest has, and deals out a total unevenly.
        So a node that has more needs a step to itself.
        """
        count, component, _ = self._nodes[host]
        if host in self._without_gpus or not count:
            return NO_GPUS
        is_fewest = count == self._fewest_gpus[component]
        return f"--gres=gpu:{count}" if is_fewest else f"--gpus={count}"

    def _srun(self, hosts: Sequence[str], plan: _Plan) -> list[str]:
        from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

        # Inside an allocation srun would take its defaults from the variables of that step.
        inherited = (name for name in os.environ if re.match(r"SLURM_(?!CONF)|SRUN_", name))
        nodes = NodeSet.fromlist(hosts, resolver=RESOLVER_NOGROUP)
        place = [f"--nodelist={nodes}", f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}"]
        place += [] if plan.component is None else [f"--het-group={plan.component}"]
        request, script = plan.gpu_request, framed(plan.script)
        gpus = [request] if request == NO_GPUS else [request, "--gpu-bind=none"]
        srun = ["srun", f"--jobid={self._ids[0]}", *place, *gpus, *_OPTIONS]
        return ["env", *(f"--unset={n}" for n in inherited), *srun, "sh", "-c", script]

    def _ask_if_over(self) -> None:
        for _ in range(_COMPLETING_SECONDS):
            state = allocation.state_of(self._ids[0])
            if state != "COMPLETING":
                break
            time.sleep(1.0)
        if state is not None:
            self.outcome = allocation.ending_of(self.job_name, state)
