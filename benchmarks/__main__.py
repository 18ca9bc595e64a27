"""Rerun the published benchmarks, and write their tables into the manual.

The page lists them: what stands between `<!-- tsp.medium -->` and `<!-- end -->` is the table of
`benchmarks.tsp.medium`. Each runs in a process of its own, and is written as soon as it is whole.
"""

import argparse
import fnmatch
import os
import re
import sys
import traceback
from pathlib import Path

from benchmarks.harness import ONLY, ROOT, apart, measured

TABLE = re.compile(r"(?ms)^<!-- (\w+\.\w+) -->\n.*?^<!-- end -->$")


def write(page: Path, name: str, table: str) -> None:
    text = TABLE.sub(lambda old: table if old[1] == name else old[0], page.read_text("utf-8"))
    page.write_text(text, "utf-8")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", default=["*"], help="names or patterns, such as 'tsp.*'")
    parser.add_argument("--only", metavar="PATTERN", help="run only these cases, and write nothing")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/benchmarks.md", help="the page to rewrite")
    args = parser.parse_args()
    listed = TABLE.findall(args.page.read_text("utf-8"))
    if unknown := [pattern for pattern in args.tables if not fnmatch.filter(listed, pattern)]:
        parser.error(f"no table is named {unknown[0]}. The page has: {', '.join(listed)}")
    os.environ[ONLY] = args.only or "*"

    failed = []
    for name in dict.fromkeys(name for pattern in args.tables for name in fnmatch.filter(listed, pattern)):
        print(f"## {name}\n", flush=True)
        try:
            table = apart(measured, name)
        except Exception:  # hours of other tables should not be lost to one missing peer
            traceback.print_exc()
            failed.append(name)
        else:
            if not args.only:
                write(args.page, name, table)
    if failed:
        print(f"Failed, and left as they were: {', '.join(failed)}", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
