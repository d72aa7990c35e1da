"""What only Linux has stays in the files that CONTRIBUTING.md tells a port to replace."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
LINUX_ONLY = re.compile(
    r"/proc/|/sys/[a-z]+/|<linux/|futex|sched_[gs]etaffinity|MADV_|mincore|mremap|memfd|prctl|gettid"
    r"|sem_init|\.so\.\d|loading\.elf\b"
)


def test_only_the_listed_files_need_linux():
    table = (ROOT / "CONTRIBUTING.md").read_text().partition("## Porting")[2]
    listed = re.findall(r"`((?:csrc|backends|runtime)/[^`]+)`", table)
    sources = [
        path.relative_to(ROOT).as_posix()
        for folder in ("csrc", "src")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".pyx", ".pxi", ".cc", ".h")
        and LINUX_ONLY.search(path.read_text())
    ]
    assert "csrc/machine.cc" in sources
    assert [name for name in sources if not any(part in name for part in ("cuda", *listed))] == []
