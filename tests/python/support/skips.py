"""A test that lacks a model or an oracle is skipped, but fails where BATON_NO_SKIPS is set, as in
CI. Only what no installation could mend is excused there. Every skip is counted by its reason."""

import collections
import os
from pathlib import Path

import pytest

EXCUSED = "excused: "


def excused(reason):
    """For a right or a kernel feature that the machine lacks."""
    return EXCUSED + reason


def download(repository, patterns=("*.json", "*.model", "model.safetensors")):
    """Its folder in the Hugging Face cache, with the files that match."""
    from huggingface_hub import snapshot_download

    ignored = ["onnx/*", "openvino/*"]
    try:
        return Path(
            snapshot_download(repository, allow_patterns=list(patterns), ignore_patterns=ignored)
        )
    except Exception as failure:  # The hub and its HTTP library share no narrower type.
        pytest.skip(f"{repository} cannot be downloaded: {failure}")


def reason_of(report):
    return report.longrepr[2].removeprefix("Skipped: ")


def judge(report):
    if os.environ.get("BATON_NO_SKIPS") and report.skipped and not hasattr(report, "wasxfail"):
        if not (reason := reason_of(report)).startswith(EXCUSED):
            report.outcome, report.longrepr = "failed", f"BATON_NO_SKIPS is set, and {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return judge((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return judge((yield))


def pytest_terminal_summary(terminalreporter):
    counts = collections.Counter(map(reason_of, terminalreporter.stats.get("skipped", [])))
    terminalreporter.write_line(f"{counts.total()} skipped")
    for reason, count in counts.most_common():
        terminalreporter.write_line(f"{count:6} {reason}")
