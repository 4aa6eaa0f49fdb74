"""Putting a job's tables in their place in docs/benchmarks.md."""

import re

from workloads import PROJECT

PAGE = PROJECT / "docs/benchmarks.md"


def place_of(job: str) -> re.Match[str]:
    found = re.search(rf"<!-- {job} -->\n(.*?)<!-- end -->", PAGE.read_text(), re.DOTALL)
    if found is None:
        raise SystemExit(f"{PAGE} has no place for {job}; add <!-- {job} --> and <!-- end -->")
    return found


def write(job: str, tables: str) -> None:
    found = place_of(job)
    before, after = found.string[: found.start(1)], found.string[found.end(1) :]
    PAGE.write_text(f"{before}\n{tables.strip()}\n\n{after}")
