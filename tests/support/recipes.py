"""The blocks of the docs, so that tests run what people copy."""

import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
ON_PATH = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
"""As in an environment that is active."""


def blocks(heading, page="recipes.md"):
    text = (ROOT / "docs" / page).read_text()
    (section,) = [part for part in text.split("\n## ") if part.startswith(heading)]
    return re.findall(r"^```\w+\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
