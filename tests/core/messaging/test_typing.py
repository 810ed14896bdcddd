"""mypy and pyright reject the wrong calls of `tests/typing_cases`, and accept the rest."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.tooling, pytest.mark.timeout(300)]

CASES = sorted((ROOT / "tests" / "typing_cases").glob("*.py"))
WRONG = {
    (case.name, number)
    for case in CASES
    for number, line in enumerate(case.read_text().splitlines(), 1)
    if line.endswith("# wrong")
}


def check(folder, *command):
    """Run a checker outside the checkout, so that it sees the package as a user's would."""
    for case in CASES:
        shutil.copy(case, folder)
    command = [sys.executable, "-m", *command, *(case.name for case in CASES)]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True).stdout


def test_mypy_rejects_the_wrong_calls_and_no_others(tmp_path):
    output = check(tmp_path, "mypy", "--strict", "--output=json")
    reports = map(json.loads, output.splitlines())
    found = {(each["file"], each["line"]) for each in reports if each["severity"] == "error"}
    assert found == WRONG, output


def test_pyright_rejects_the_wrong_calls_and_no_others(tmp_path):
    output = check(tmp_path, "pyright", "--outputjson", "--pythonpath", sys.executable)
    reports = json.loads(output[output.index("{\n") :])["generalDiagnostics"]
    found = {(Path(each["file"]).name, each["range"]["start"]["line"] + 1) for each in reports}
    assert found == WRONG, output
