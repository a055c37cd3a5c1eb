"""The script runs here against a stand-in for apt-get, so that it installs nothing."""

import os
import subprocess
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "tools/install-system-packages.sh"
LOCKED = "E: Could not get lock /var/lib/apt/lists/lock. It is held by process 7 (apt-get)"


def install(folder, first_error):
    """Each of apt-get's commands fails the first time. Returns the result, and the commands run."""
    programs = {
        "dpkg-query": "exit 1",
        "sleep": "",
        "sudo": 'exec "$@"',
        "apt-get": f'echo "$2" >> calls; test -e "$2.done" && exit; touch "$2.done"\n'
        f"echo '{first_error}' >&2; exit 100",
    }
    for name, code in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{code}\n")
        (folder / name).chmod(0o755)
    variables = os.environ | {"PATH": f"{folder}:/usr/bin:/bin"}
    command = [SCRIPT, "build"]
    result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    return result, (folder / "calls").read_text().split()


def test_it_waits_for_the_lock(tmp_path):
    result, calls = install(tmp_path, LOCKED)
    assert result.returncode == 0, result.stderr
    assert calls == ["update", "update", "install", "install"]


def test_any_other_error_is_shown_at_once(tmp_path):
    result, calls = install(tmp_path, "E: Unable to locate package")
    assert result.returncode == 1
    assert "Unable to locate package" in result.stderr
    assert calls == ["update", "install"]
