"""Runs the tests of `web_application.py` with the plugin's fixtures, and none of this suite's."""

from tests.support import ROOT, python


def test_a_web_applications_suite(tmp_path):
    path = tmp_path / "test_theirs.py"
    path.write_text((ROOT / "tests/testing/web_application.py").read_text())
    options = ["--tb=short", "-W", "error", "--rootdir", tmp_path, "-c", "/dev/null"]
    done = python("-m", "pytest", *options, path)
    assert done.returncode == 0, done.stdout + done.stderr
