"""Events of real jobs, through a command and a webhook."""

import json
import signal
import subprocess

import pytest

from tests.support.jobs import torchrun
from tests.support.receiver import SECRET, SILENCE, Receiver, event
from tests.support.recipes import ON_PATH, blocks
from tests.support.tool import TOOL, first, first_alarm, gist, watching


@pytest.fixture
def job(work):
    pid = work.start(torchrun(2, "steered.py")).pid
    work.hear()
    return pid


@pytest.mark.pace
def test_each_event_of_a_jobs_life_is_told_once_to_both(job, work, tmp_path):
    with Receiver() as receiver:
        command = [TOOL, "attach", job, "--hang-after=2", "-i0.3", "--record", tmp_path / "r"]
        command.append(f"--on-event=cat >> {tmp_path}/events")
        monitor = work.start(command, {"GPUTOP_DIST_WEBHOOK": f"{receiver.url}\n"})
        (work.folder / "crawl").touch()
        posts = [receiver.next()]
        (work.folder / "stall").touch()
        posts.append(receiver.next())
        (work.folder / "stall").unlink()
        posts.append(receiver.next())
        (work.folder / "raise").touch()
        assert monitor.wait() == 4
        posts += receiver.rest()
    told = [("finding", "straggler"), ("hung", "absent"), ("recovered", "absent")]
    assert list(map(event, posts)) == [*told, ("failed", "died")]
    assert list(posts[1].body) == ["text", "event", "job", "verdict", "findings"]
    assert posts[1].body["verdict"]["ranks"] == [1] and "steered.py:" in posts[1].body["text"]
    last = posts[-1].body
    assert "<!channel>" in last["verdict"]["summary"] and "&lt;!channel&gt;" in last["text"]
    assert "<" not in last["text"] and "://" not in last["text"]
    reports = [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
    assert [r["event"] for r in reports] == [post.body["event"] for post in posts]
    assert [len(report["ranks"]) for report in reports] == [2] * 4
    assert SECRET not in work.log.read_text()
    assert (
        SECRET.encode()
        not in subprocess.run(
            [TOOL, "replay", tmp_path / "r", "--json"], capture_output=True
        ).stdout
    )


def test_a_receiver_that_hangs_or_refuses_stalls_no_sample(start, work):
    job = start("stop", 2)
    with Receiver(SILENCE) as receiver:
        command = [TOOL, "attach", job, "--json", "-i0.1", f"--webhook={receiver.url}"]
        monitor = work.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        asked_at, reports = receiver.next().at, map(json.loads, monitor.stdout)
        for _ in range(5):
            first(reports, lambda report: report["time"] > asked_at)
        assert receiver.rest() == [], "it is still inside its first try"
        monitor.terminate()
        assert b"waiting up to 15 s for the webhook" in monitor.stderr.readline()
        monitor.send_signal(signal.SIGINT)
        assert b"has not taken the last message" in monitor.stderr.readline()
    with Receiver((404, {})) as receiver, watching(job, f"--webhook={receiver.url}") as reports:
        assert gist(first_alarm(reports))[0] == "hung"
        (gap,) = first(reports, lambda report: report["unavailable"])["unavailable"]
    assert gap["reason"] == "the webhook answered with status 404, and a message was lost"


@pytest.mark.launchers
def test_the_recipe_posts_the_end_and_keeps_the_url_from_the_job(work):
    script = (work.folder / "brief.py").read_text()
    (work.folder / "train.py").write_text(f"import os\nprint(os.environ, flush=True)\n{script}")
    with Receiver((503, {"Retry-After": "2"})) as receiver:
        (work.folder / ".slack-webhook").write_text(f"{receiver.url}\n")
        variables = ON_PATH | {
            "HOME": str(work.folder),
            "PET_MASTER_PORT": work.environment["MASTER_PORT"],
        }
        assert work.start(["sh", "-c", blocks("Slack")[0]], variables).wait() == 0
        refused, taken = receiver.rest()
    assert event(taken) == ("finished", None) and taken.body == refused.body
    assert "FINISHED" in taken.body["text"]
    log = work.log.read_text()
    assert "TEST_WORKPLACE" in log and SECRET not in log
