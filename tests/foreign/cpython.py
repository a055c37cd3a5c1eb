"""Prints the outcome of each of CPython's tests for bytes, threads, fork, subprocess and mmap."""

import subprocess
import sys
from xml.etree import ElementTree

SUITES = (
    "bytes memoryio array thread threading threading_local fork1 wait4 subprocess mmap resource"
)
OUTCOMES = {"failure": "FAILED", "error": "ERROR", "skipped": "SKIPPED"}

command = [sys.executable, "-m", "test", "--timeout", "600", "--junit-xml", "results.xml"]
subprocess.run([*command, *(f"test_{name}" for name in SUITES.split())], stdout=sys.stderr)
for case in ElementTree.parse("results.xml").iter("testcase"):
    outcome = next((OUTCOMES[part.tag] for part in case if part.tag in OUTCOMES), "PASSED")
    print(outcome, case.get("name"))
