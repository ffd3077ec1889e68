"""Follows a job's pods as they come and go, and enters them with `kubectl exec`."""

import contextlib
import os
import select
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from gputop_dist.errors import UserError, shortage_in
from gputop_dist.probes.linux.helpers import Helper
from gputop_dist.sources.remote.kube import selection
from gputop_dist.sources.remote.kube.kubectl import Kubectl, remedy_for
from gputop_dist.sources.remote.kube.pods import Pod, Status, lives_of
from gputop_dist.sources.remote.transport import Ending, Machine, Transport

_RELIST_SECONDS = 5.0
# A watch whose connection is lost without a word would otherwise last for ever.
_WATCH_SECONDS = 600
# With no owner to ask, this long is left for a controller to make new pods.
_REPLACEMENT_SECONDS = 30.0
_LOGS_A_MINUTE = 8
_MOST_FORMER = 4096
_NOT_FOUND = "(NotFound)"
_Life = tuple[str, str]


class _List(Struct):
    items: list[Pod]


class _Change(Struct):
    type: str
    object: Pod


class _Owner(Struct):
    status: Status = msgspec.field(default_factory=Status)


class Kube(Transport):
    is_scheduled = replaces_hosts = True

    def __init__(self, target: str, namespace: str | None) -> None:
        self._selection = selection.selection_of(target)
        self._kubectl = Kubectl(namespace)
        self.job_name = self._selection.name
        self._pods: dict[str, Pod] = {}
        self._lives: dict[_Life, Machine] = {}
        self._machines: list[Machine] = []
        self._logs_read_at: deque[float] = deque([-60.0] * _LOGS_A_MINUTE, _LOGS_A_MINUTE)
        self._active_at = time.monotonic()
        self._closed = threading.Event()
        self._watch: Helper | None = None
        if complaint := self._list() or (not self._pods and self._why_none()):
            remedy = remedy_for(complaint) or "check that `kubectl get pods` works"
            raise UserError(f"the pods of {self.job_name} cannot be listed ({complaint})", remedy)
        self._note_outcome(grace=0.0)
        threading.Thread(target=self._follow, name="pods", daemon=True).start()

    def machines(self) -> Sequence[Machine]:
        return self._machines

    def command(self, host: str, script: str) -> list[str]:
        container = [f"--container={pod.container}"] if (pod := self._pods.get(host)) else []
        return self._kubectl.command("exec", "--stdin", host, *container, "--", "sh", "-c", script)

    def remedy(self, complaint: str) -> str:
        if '"sh"' in complaint:
            return "use an image that has a shell"
        return remedy_for(complaint) or "check that `kubectl exec` works on it"

    def close(self) -> None:
        self._closed.set()
        if self._watch:
            self._watch.close()

    def _why_none(self) -> str:
        """A job that is queued has no pods yet, and that is no error."""
        owner, where = self._selection.owner, self._kubectl.namespace or "kubectl's own"
        complaint = self._kubectl.ask("get", owner, "--output=name").complaint if owner else ""
        if owner and not complaint:
            return ""
        remedy = "check its name, --namespace, and `kubectl config current-context`"
        if self._selection.is_by_label:
            problem = f"no pod in the namespace {where} has the labels {self.job_name!r}"
            raise UserError(problem, f"check --namespace, or {selection.REMEDY}")
        if owner and _NOT_FOUND not in complaint and "resource type" not in complaint:
            raise UserError(f"{self.job_name} has no pod in the namespace {where}", remedy)
        raise UserError(f"there is no {self.job_name} in the namespace {where}", remedy)

    def _follow(self) -> None:
        """Without the right to watch, this comes down to a list every few seconds."""
        while True:
            try:
                for change in self._changes():
                    if change:
                        self._note(change.object, change.type == "DELETED")
                    else:
                        self._publish()
                        self._note_outcome(_REPLACEMENT_SECONDS)
                if self._closed.wait(_RELIST_SECONDS):
                    return
                if not self._list():
                    self._note_outcome(_REPLACEMENT_SECONDS)
            except Exception as error:
                if not shortage_in(error):
                    raise
                time.sleep(_RELIST_SECONDS)

    def _changes(self) -> Iterator[_Change | None]:
        """None after each batch of them, and after a quiet spell."""
        flags = "--watch", "--output-watch-events", f"--request-timeout={_WATCH_SECONDS}s"
        self._watch = watch = Helper(self._kubectl.command(*self._get_pods(), *flags))
        with watch.process, contextlib.closing(watch):
            assert watch.process.stdout
            stream, unread = watch.process.stdout.fileno(), b""
            while not self._closed.is_set():
                if select.select([stream], [], [], _RELIST_SECONDS)[0]:
                    if not (chunk := os.read(stream, 1 << 20)):
                        return
                    *lines, unread = (unread + chunk).split(b"\n")
                    for line in lines:
                        with contextlib.suppress(msgspec.DecodeError):  # Such as a watch's error
                            yield msgspec.json.decode(line, type=_Change)
                yield None

    def _get_pods(self) -> list[str]:
        return ["get", "pods", self._selection.flag, "--output=json"]

    def _list(self) -> str:
        """Returns the complaint, if there is one."""
        text, complaint = self._kubectl.ask(*self._get_pods())
        if complaint:
            return complaint
        try:
            pods = msgspec.json.decode(text, type=_List).items
        except msgspec.DecodeError as error:
            return f"kubectl's answer was not understood: {error}"
        listed = {pod.metadata.uid for pod in pods}
        for gone in [pod for pod in self._pods.values() if pod.metadata.uid not in listed]:
            self._note(gone, is_deleted=True)
        for pod in pods:
            self._note(pod, is_deleted=False)
        self._publish()
        return ""

    def _note(self, pod: Pod, is_deleted: bool) -> None:
        name, before = pod.metadata.name, self._pods.get(pod.metadata.name)
        lives = list(lives_of(pod, is_deleted))
        for missed in lives_of(before) if before else ():
            if all(missed.life != machine.life for machine in lives) and not missed.ending:
                lives.insert(0, missed._replace(ending=Ending(f"pod {name} was restarted", None)))
        for machine in lives:
            known = self._lives.get((name, machine.life))
            if known and known.ending:
                continue  # The first word stands: a pod that has failed is often deleted next.
            if known and not known.obstacle and machine.ending and machine.ending.code != 0:
                log = "" if is_deleted else self._log(pod, is_previous=machine is not lives[-1])
                machine = machine._replace(ending=machine.ending._replace(log=log))
            self._lives[name, machine.life] = machine
        if is_deleted:
            self._pods.pop(name, None)
        else:
            self._pods[name] = pod

    def _log(self, pod: Pod, is_previous: bool) -> str:
        """A rank's exception goes there and nowhere else. The first pods to end tell the most."""
        if time.monotonic() - self._logs_read_at[0] < 60:
            return ""
        self._logs_read_at.append(time.monotonic())
        flags = f"--container={pod.container}", f"--previous={is_previous}", "--tail=2000"
        return self._kubectl.ask("logs", pod.metadata.name, *flags, seconds=3.0).text

    def _publish(self) -> None:
        former = [life for life, machine in self._lives.items() if machine.ending]
        for life in former[:-_MOST_FORMER]:
            del self._lives[life]
        self._machines = sorted(self._lives.values(), key=lambda m: (len(m.name), m.name))

    def _note_outcome(self, grace: float) -> None:
        if not all(pod.has_ended for pod in self._pods.values()):
            self._active_at = time.monotonic()
            return
        owner, have_succeeded = self._selection.owner, bool(self._pods)
        have_succeeded &= all(pod.status.phase == "Succeeded" for pod in self._pods.values())
        text, complaint = self._kubectl.ask("get", owner, "--output=json") if owner else ("", "-")
        if _NOT_FOUND in complaint:
            self.outcome = Ending(f"{self.job_name} was deleted", 0 if have_succeeded else None)
        elif not complaint:
            self.outcome = self._outcome_in(text)
        elif have_succeeded or time.monotonic() - self._active_at >= grace:
            self.outcome = Ending(f"{self.job_name} has ended", 0 if have_succeeded else None)

    def _outcome_in(self, owner: str) -> Ending | None:
        with contextlib.suppress(msgspec.DecodeError):
            status = msgspec.json.decode(owner, type=_Owner).status
            if status.condition("True", "Succeeded", "Complete", "Completed"):
                return Ending(f"{self.job_name} has finished", 0)
            if failed := status.condition("True", "Failed"):
                return Ending(f"{self.job_name} has failed{failed.why}", None)
        return None
