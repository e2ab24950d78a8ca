"""Print "PASSED FAILED SKIPPED" for one run. Usage: count_tests.py junit|meson REPORT STATUS"""

import json
import re
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

# A case in cmocka's own format or in TAP. cmocka repeats its failures in a closing list.
CASE_LINES = {
    "passed": re.compile(r"^\[ +OK \] (.+)|^ok (\d+)(?!.*# SKIP)", re.MULTILINE),
    "failed": re.compile(r"^\[ +FAILED +\] (\w+)$|^not ok (\d+)", re.MULTILINE),
    "skipped": re.compile(r"^\[ +SKIPPED \] (\w+)$|^ok (\d+).*# SKIP", re.MULTILINE),
}


def count_junit(report: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for case in ElementTree.fromstring(report).iter("testcase"):
        marks = {child.tag for child in case}
        if marks & {"failure", "error"}:
            counts["failed"] += 1
        else:
            counts["skipped" if "skipped" in marks else "passed"] += 1
    return counts


def count_meson(report: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for program in map(json.loads, report.splitlines()):
        output = program.get("stdout", "")
        cases = Counter({kind: len(line.findall(output)) for kind, line in CASE_LINES.items()})
        # A program with no cases is one test, and a crash is a failure that no line reports.
        verdict = {"OK": "passed", "SKIP": "skipped"}.get(program["result"], "failed")
        cases[verdict] = max(cases[verdict], 1)
        counts += cases
    return counts


def main() -> None:
    form, path, status = sys.argv[1:]
    report = Path(path).read_text() if Path(path).exists() else ""
    counts = {"junit": count_junit, "meson": count_meson}[form](report) if report else Counter()
    if status != "0" or not counts["passed"]:
        counts["failed"] = max(counts["failed"], 1)
    print(counts["passed"], counts["failed"], counts["skipped"])


if __name__ == "__main__":
    main()
