"""What the import contracts cannot see: diagnosis holds no words, and all that it says has some."""

import ast
import inspect
from pathlib import Path
from typing import Literal, get_args, get_origin

import pytest

from gputop_dist import diagnosis, sources
from gputop_dist.model import (
    assessment,
    comparison,
    death,
    faults,
    findings,
    hardware,
    network,
    outside_faults,
    state,
    verdict,
    wait,
    work,
)
from gputop_dist.model.blockage import BlockedOn
from gputop_dist.report.explain.blocked import WORDS
from gputop_dist.report.explain.findings import FOR_FINDINGS
from gputop_dist.report.explain.verdicts import FOR_FAULTS, FOR_GROUNDS

RAW_FIELDS = {"backend", "retired", "function", "text", "kernel_wait"}


def values_of(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {value for part in get_args(annotation) for value in values_of(part)}


MODULES = assessment, death, work, faults, findings, hardware, network, outside_faults, state
MODULES += comparison, verdict, wait
VOCABULARY = {"inf"}.union(*(values_of(item) for m in MODULES for item in vars(m).values()))


def raw_knowledge(source):
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
    slots = {
        id(part)
        for node in nodes
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__slots__"
        for part in ast.walk(node)
    }
    constants = (
        n for n in nodes if isinstance(n, ast.Constant) and id(n) not in docstrings | slots
    )
    texts = {node.value for node in constants if isinstance(node.value, str)}
    fields = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    return (texts - VOCABULARY) | (fields & RAW_FIELDS)


def test_diagnosis_holds_no_backend_name_function_name_or_english():
    assert raw_knowledge('a.backend == "gloo" and f"{b} waits"') == {"backend", "gloo", " waits"}
    paths = sorted(Path(diagnosis.__file__).parent.rglob("*.py"))
    assert len(paths) > 10
    assert {path.name: found for path in paths if (found := raw_knowledge(path.read_text()))} == {}


def test_sources_leave_the_decoding_of_memory_to_probes():
    paths = Path(sources.__file__).parent.rglob("*.py")
    imported = {
        alias.name
        for path in paths
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and "probes.memory" in str(node.module)
        for alias in node.names
    }
    assert imported == {"BadRead", "ProcessMemory"}


@pytest.mark.parametrize(
    ("modules", "base", "table", "abstract"),
    [
        ([faults, outside_faults], faults.Fault, FOR_FAULTS, {faults.Disagreement}),
        ([verdict], verdict.Grounds, FOR_GROUNDS, set()),
        ([findings], findings.Finding, FOR_FINDINGS, set()),
    ],
)
def test_every_type_has_its_words(modules, base, table, abstract):
    classes = (kind for m in modules for _, kind in inspect.getmembers(m, inspect.isclass))
    types = {kind for kind in classes if issubclass(kind, base)}
    assert types - abstract - {base} == table.keys()


def test_every_blockage_has_its_words():
    assert WORDS.keys() == set(BlockedOn)
