"""Modules that cost memory and time, and that we do without."""

import subprocess
import sys

from gputop_dist.cli.imports import without


def test_a_watch_with_no_screen_loads_none_of_them():
    script = """
import sys
before = set(sys.modules)
import gputop_dist.cli.main, gputop_dist.cli.attach, gputop_dist.cli.watching
import gputop_dist.cli.printers, gputop_dist.monitor.live, gputop_dist.sources.local.job
import gputop_dist.report.json_report, gputop_dist.report.document
print(*sys.modules.keys() - before)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "msgspec" in loaded
    assert not loaded & {"typing_extensions", "ssl", "elftools", "rich", "textual"}


def test_a_module_that_was_kept_out_can_be_loaded_later():
    script = """
from gputop_dist.cli.imports import without
import sys
with without("ssl"):
    import asyncio
assert "_ssl" not in sys.modules
import http.client
print(http.client.HTTPSConnection.default_port)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "443\n"


def test_one_that_is_loaded_stays():
    with without("subprocess"):
        assert sys.modules["subprocess"] is subprocess
    assert sys.modules["subprocess"] is subprocess
