"""From what the user typed to the pods that are meant."""

import re
from typing import NamedTuple

from gputop_dist.errors import UserError

# The labels that Kubeflow's two trainers, JobSet, the Job controller and KubeRay put on pods. A
# TrainJob makes a JobSet of its own name.
_KINDS = {
    "pytorchjob": ("pytorchjobs.kubeflow.org", "training.kubeflow.org/job-name"),
    "trainjob": ("trainjobs.trainer.kubeflow.org", "jobset.sigs.k8s.io/jobset-name"),
    "jobset": ("jobsets.jobset.x-k8s.io", "jobset.sigs.k8s.io/jobset-name"),
    "job": ("jobs.batch", "job-name"),
    "raycluster": ("rayclusters.ray.io", "ray.io/cluster"),
}
_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
REMEDY = f"give KIND/NAME, where KIND is {', '.join(_KINDS)} or pod, or a selector like app=train"


class Selection(NamedTuple):
    name: str
    flag: str
    """For `kubectl get pods`."""
    owner: str | None = None
    """The object that makes the pods, and so knows whether more will come."""
    ends_by_itself: bool = False
    """It is one job, where a bare pod or a Ray cluster may only be a place to run some."""

    @property
    def is_by_label(self) -> bool:
        return self.owner is None and self.flag.startswith("--selector")


def selection_of(text: str) -> Selection:
    text = text.strip()
    if not text:
        raise UserError("--kube names nothing", REMEDY)
    if "/" not in text or re.search(r"[=!(,]", text):
        return Selection(text, f"--selector={text}")
    # As kubectl takes and prints them: Job/x, jobs/x, job.batch/x.
    given, _, name = text.partition("/")
    kind = given.lower().partition(".")[0].removesuffix("s")
    if kind not in (*_KINDS, "pod", "po"):
        raise UserError(f"{given[:80]!r} is not a kind of job that is known", REMEDY)
    if not _NAME.fullmatch(name):
        raise UserError(f"{name[:80]!r} is not the name of a {kind}", REMEDY)
    if kind not in _KINDS:
        return Selection(f"pod/{name}", f"--field-selector=metadata.name={name}")
    resource, label = _KINDS[kind]
    flag = f"--selector={label}={name}"
    return Selection(f"{kind}/{name}", flag, f"{resource}/{name}", kind != "raycluster")
