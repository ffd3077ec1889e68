"""The command line. Its commands and flags are a promise: add, and never rename or remove."""

import argparse
import math
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from gputop_dist import __version__
from gputop_dist.cli.scenarios import SCENARIOS

_STATUSES = "Exit status: 0 no alarm, 1 error, 2 usage, 3 hung, 4 failed, 5 unknown."
_ASCII = "draw with ASCII characters only"
_FORMATS = {".md": "markdown", ".html": "html", ".htm": "html"}
WEBHOOK_FORMATS = "json", "slack", "discord", "teams", "google-chat", "mattermost"
_URL = re.compile(r"\w+://\S+")


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # Each argument makes a formatter, which would load shutil and two compressors for a width.
        super().__init__(formatter_class=partial(argparse.HelpFormatter, width=80), **options)

    def format_help(self) -> str:
        self.formatter_class = argparse.HelpFormatter
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        message = _URL.sub("URL", message)  # A webhook's is a secret.
        text = ascii(message)[1:-1].replace("\\'", "'") if not message.isprintable() else message
        self.exit(2, f"gputop-dist: {text}; see `{self.prog} --help`.\n")


def _seconds(least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not from {least:g} to {most:g} seconds")
        return value

    return parse


def _pid(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 11 and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a process id")
    return int(text)


def _address(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[(.+)\]:|([^:]*):)?([0-9]{1,5})", text)
    if found is None or not 0 < int(found[3]) < 65536:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 9400, 0.0.0.0:9400 or [::]:9400")
    return found[1] or found[2] or "127.0.0.1", int(found[3])


def _add_job(parser: argparse.ArgumentParser, or_paths: str = "") -> None:
    where = parser.add_mutually_exclusive_group()
    pid = "the launcher, a wrapper above it, a rank or a loader worker"
    if or_paths:
        text = f"{pid}; or {or_paths} (default: find the job)"
        where.add_argument("paths", metavar="PID|PATH", nargs="*", default=[], help=text)
        parser.set_defaults(pid=None)
    else:
        text = f"{pid} (default: find the job)"
        where.add_argument("pid", metavar="PID", type=_pid, nargs="?", help=text)
    where.add_argument("--hosts", help="read these hosts over ssh: node[1-4],gpu7 or a host file")
    where.add_argument(
        "--slurm", metavar="JOBID", help="read this Slurm job through srun: 123, 123_4 or 123+1"
    )
    where.add_argument(
        "--kube", metavar="KIND/NAME",
        help="read a pytorchjob, trainjob, mpijob, jobset, job, vcjob, rayjob, raycluster, lws or "
        "pod through kubectl; or give a label selector",
    )  # fmt: skip
    parser.add_argument("-n", "--namespace", help="for --kube (default: that of kubectl's context)")
    parser.add_argument("--job", metavar="KEY", help="which job, if the hosts run several")
    parser.add_argument(
        "--remote-command", metavar="COMMAND", help="how to start gputop-dist on the nodes"
    )


def _add_printing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-1", "--once", action="store_true", help="one report, then exit")
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--json", action="store_true", help="one JSON report a line")
    style.add_argument("--follow", action="store_true", help="a line whenever the verdict changes")


def _add_judging(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--hang-after", metavar="SECONDS", type=_seconds(0.5, 604800),
        help="call a stall a hang after this long (default: 60, or 300 for start-up and I/O)",
    )  # fmt: skip
    parser.add_argument("--ascii", action="store_true", help=_ASCII)


def _add_sharing(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="as one JSON report")
    form.add_argument(
        "--format", choices=("text", "markdown", "html"),
        help="markdown for an issue or a chat, html for one page (default: text, or FILE's type)",
    )  # fmt: skip
    _add_output(parser)


def _add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="a new or empty file (default: standard output)"
    )


def _add_watching(parser: argparse.ArgumentParser, optional_record: bool = False) -> None:
    parser.add_argument(
        "-i", "--interval", metavar="SECONDS", type=_seconds(0.05, 3600), default=1.0,
        help="time between samples (default: 1)",
    )  # fmt: skip
    record = parser.add_mutually_exclusive_group()
    record.add_argument("--record", metavar="FILE", help="record to this new file, for replay")
    if optional_record:
        record.add_argument("--no-record", action="store_true", help="make no recording")
    parser.add_argument(
        "--on-hang", metavar="COMMAND",
        help="run this shell command once for each hang, with the JSON report on its input",
    )  # fmt: skip
    parser.add_argument(
        "--on-event", metavar="COMMAND",
        help="the same for each event: hung, failed, finding, recovered and finished",
    )  # fmt: skip
    parser.add_argument(
        "--webhook", metavar="URL",
        help="post each event there; GPUTOP_DIST_WEBHOOK keeps the URL out of `ps`",
    )  # fmt: skip
    parser.add_argument(
        "--webhook-format", metavar="FORM", choices=WEBHOOK_FORMATS,
        help=f"{', '.join(WEBHOOK_FORMATS)} (default: what the URL suggests, or else json)",
    )  # fmt: skip
    parser.add_argument(
        "--metrics", metavar="[ADDRESS:]PORT", type=_address,
        help="serve /metrics for Prometheus (default address: 127.0.0.1)",
    )  # fmt: skip
    _add_judging(parser)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="gputop-dist",
        description="Finds the stuck rank of a distributed PyTorch job. "
        "With no command, it attaches to this host's job, or shows them all if there are several.",
        epilog=_STATUSES,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"gputop-dist {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(module=name)
        return added

    attach = command("attach", "watch a running job")
    _add_job(attach)
    _add_printing(attach)
    _add_watching(attach)

    jobs = command("jobs", "list this host's jobs, with the verdict on each")
    jobs.add_argument("--json", action="store_true", help="as JSON")
    _add_judging(jobs)

    run = command("run", "start a job, and watch it from its first second")
    run.add_argument("--follow", action="store_true", help="no screen, as without a terminal")
    _add_watching(run, optional_record=True)
    run.add_argument("command", metavar="-- COMMAND...", nargs=argparse.REMAINDER)

    dump = command("dump", "print the verdict, merged stacks and recent collectives")
    _add_job(dump, or_paths="a recording, or PyTorch's dumps")
    _add_sharing(dump)
    dump.add_argument("--native", action="store_true", help="add C frames; this pauses each rank")
    _add_judging(dump)

    explain = command("explain", "say from its logs why a job has died or hung")
    explain.add_argument(
        "paths", metavar="PATH", nargs="+",
        help="a log, a folder of logs or of PyTorch's dumps, or - for standard input",
    )  # fmt: skip
    _add_sharing(explain)
    explain.add_argument("--ascii", action="store_true", help=_ASCII)

    profile = command("profile", "sample every rank's stacks, for a flame graph")
    _add_job(profile, or_paths="a recording")
    profile.add_argument(
        "--seconds", metavar="N", type=_seconds(0.5, 86400),
        help="how long to sample (default: 10), or how much of a recording's end (default: all)",
    )  # fmt: skip
    profile.add_argument("--format", choices=("folded", "speedscope"), default="folded")
    _add_output(profile)

    compare = command("compare", "say where one recorded run spends more time than another")
    compare.add_argument(
        "a", metavar="A", help="the recording to compare with, such as the earlier"
    )
    compare.add_argument("b", metavar="B", help="the recording in question")
    compare.add_argument("--json", action="store_true", help="as JSON")
    compare.add_argument("--ascii", action="store_true", help=_ASCII)

    replay = command("replay", "open a recording, or PyTorch's own flight recorder dumps")
    replay.add_argument("paths", metavar="PATH", nargs="*", help="default: the newest recording")
    _add_printing(replay)
    _add_judging(replay)

    doctor = command("doctor", "check what can be read here, and the host's multi-GPU traps")
    doctor.add_argument("pid", metavar="PID", type=_pid, nargs="?", help="also check this job")
    doctor.add_argument("--json", action="store_true", help="as JSON")

    allow = command("allow", "let the monitor read an environment's later ranks, with no root")
    allow.add_argument("--undo", action="store_true", help="take that back")
    allow.add_argument(
        "--python", metavar="PATH",
        help="the job's Python or its environment (default: the first that has torch)",
    )  # fmt: skip

    demo = command("demo", "start a small real job on the CPU that goes wrong, and watch it")
    demo.add_argument(
        "scenario", metavar="SCENARIO", nargs="?", choices=SCENARIOS, default="mismatch",
        help="; ".join(f"{name}: {text}" for name, text in SCENARIOS.items()),
    )  # fmt: skip
    demo.add_argument("--ranks", metavar="N", type=int, choices=range(2, 65), default=4)
    _add_printing(demo)
    _add_watching(demo)

    node = commands.add_parser("node")
    node.add_argument("--task", type=int)
    node.set_defaults(module="node")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    first = arguments[0] if arguments else "-"
    bare = (first.startswith("-") or first.isdigit()) and first not in ("-h", "--help", "--version")
    options = parser.parse_args(["attach", *arguments] if bare else arguments)
    if options.module == "run":
        options.command = options.command[options.command[:1] == ["--"] :]
        if not options.command:
            parser.error("run needs a command, as in `gputop-dist run -- torchrun train.py`")
    if options.module in ("dump", "profile"):
        _tell_pid_from_paths(parser, options)
    if options.module in ("dump", "explain") and options.format is None:
        options.format = _FORMATS.get(os.path.splitext(options.output or "")[1].lower(), "text")
    if "hosts" in options:
        options.is_remote = (options.hosts, options.slurm, options.kube) != (None,) * 3
        if (options.job or options.remote_command) and not options.is_remote:
            parser.error("--job and --remote-command go with --hosts, --slurm or --kube")
        if options.namespace is not None and options.kube is None:
            parser.error("--namespace goes with --kube")
    # It is taken out, so that neither a job nor any other child of ours inherits it.
    secret = os.environ.pop("GPUTOP_DIST_WEBHOOK", None)
    if options.module in ("attach", "run"):
        options.is_service = any((options.on_event, options.webhook, options.metrics))
        if secret and options.webhook is None:
            options.webhook = secret
    if getattr(options, "webhook_format", None) and options.webhook is None:
        parser.error("--webhook-format goes with --webhook or GPUTOP_DIST_WEBHOOK")
    return options


def _tell_pid_from_paths(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if len(options.paths) == 1 and re.fullmatch(r"-?\d+", options.paths[0]):
        try:
            options.pid = _pid(options.paths.pop())
        except argparse.ArgumentTypeError as error:
            parser.error(str(error))
    if options.module == "profile" and options.paths[1:]:
        parser.error("profile takes one pid or one recording")
    if options.paths and getattr(options, "native", False):
        parser.error("--native needs a running job")
