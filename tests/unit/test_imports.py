"""Modules that cost memory and time, and that we do without."""

import subprocess
import sys


def test_a_watch_with_no_screen_loads_none_of_them():
    script = """
import sys
before = set(sys.modules)
import gputop_dist.cli.main, gputop_dist.cli.attach, gputop_dist.cli.watching
import gputop_dist.cli.printers, gputop_dist.monitor.live, gputop_dist.sources.local.job
import gputop_dist.report.json_report, gputop_dist.report.summary
print(*sys.modules.keys() - before)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "msgspec" in loaded
    assert not loaded & {"ssl", "elftools", "rich", "textual", "pickle", "shutil"}
