"""The report in Markdown, for an issue or a chat. All that would be markup is set as code."""

import re
from collections.abc import Iterable, Iterator

from gputop_dist.model.view import View
from gputop_dist.report.background import background, earlier_warnings
from gputop_dist.report.document import appendices, byline, quote_lines
from gputop_dist.report.run_summary import run_facts
from gputop_dist.report.spans import Line, as_text, clean
from gputop_dist.report.summary import rank_table
from gputop_dist.report.verdict import headline, job_facts, sentences_of, timeout_text, where_lines

_WIDTH = 120
_MOST_LINES = 100
"""Of one block. A GitHub comment holds 65,536 characters."""
_WORDS = re.compile(r"`[^`]+`(?!\S*`)\S*|\S+")
_OUR_CODE = re.compile(r"\(?`[^`]+`[.,:;)]*")
# Markup; and what GitHub or a chat would make into a link, a mention, an emoji or a formula.
_LIVE = re.compile(r"[\\`*_\[\]<>&~|@#$]|://|:\w+:|(?i:www\.|mailto:|xmpp:)")
_BEGINS_A_BLOCK = re.compile(r"[-+=]|\d+[.)]")
_CLOSING = ".,:;"


def markdown(view: View) -> str:
    return "\n\n".join(filter(None, _blocks(view))) + "\n"


def _blocks(view: View) -> Iterator[str]:
    verdict, cause = view.verdict, view.verdict.cause
    yield f"### {_inline(headline(verdict, view.snapshot))}"
    yield f"**{_inline(view.explanation.summary)}** {timeout_text(verdict)}".rstrip()
    if cause:
        yield f"**Cause:** {_inline(cause.summary)}"
        yield f"**Fix:** {_inline(cause.fix)}"
    warnings = [f"{own.when}: {own.summary}" for own in earlier_warnings(view)]
    facts = [("Job", ", ".join(job_facts(view))), *background(view)]
    sections = {
        "Where": _fenced(where_lines(view, _WIDTH)),
        **{title: _list(map(_inline, texts)) for title, texts in sentences_of(view).items()},
        "From the log": _fenced(quote_lines(view, _WIDTH)),
        "The whole run": _list(f"{label}: {_inline(text)}" for label, text in run_facts(view)),
        "Earlier warnings": _list(map(_inline, warnings)),
        "Environment": _list(
            f"{label}: {_code(text) if text == view.snapshot.job.command else _inline(text)}"
            for label, text in facts
        ),
        "Ranks": _fenced(rank_table(view, _WIDTH)),
        **{title: _fenced(lines) for title, lines in appendices(view, _WIDTH).items()},
    }
    for title, body in sections.items():
        yield body and f"#### {title}\n\n{body}"
    yield byline(view)


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _inline(text: str) -> str:
    """Code needs no backslashes, which a chat would show, and nothing in it is a mention."""
    words: list[str] = []
    for word in _WORDS.findall(clean(text)):
        is_live = _LIVE.search(word) or (not words and _BEGINS_A_BLOCK.match(word))
        core = word.rstrip(_CLOSING) or word
        words.append(
            _code(core) + word[len(core) :] if is_live and not _OUR_CODE.fullmatch(word) else word
        )
    return " ".join(words)


def _code(text: str) -> str:
    text, ticks = clean(text), "`" * (_longest_ticks(text) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _fenced(lines: list[Line]) -> str:
    more = len(lines) - _MOST_LINES
    text = as_text(lines[:_MOST_LINES]) + (f"... and {more} more lines\n" if more > 0 else "")
    fence = "`" * max(3, _longest_ticks(text) + 1)
    return text and f"{fence}text\n{text}{fence}"


def _longest_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
