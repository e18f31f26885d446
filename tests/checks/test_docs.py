import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
REASON = r'(?:reason=|AudioFault\(\s*)"([a-z_]+)"|reject\((?:[^"]|"[a-z_]+"[\])]|""\))*?,\s*"([a-z_]+)",\s*[f"l_d]'
CHECK = r'(?:(?:Marks|Remark|Measure)\(\s*|Finding\(check=)"([a-z_]+)"'


@pytest.mark.parametrize(("pattern", "least"), [(REASON, 12), (CHECK, 15)], ids=["reasons", "checks"])
def test_each_has_a_row_in_the_docs(pattern, least):
    code = "\n".join(path.read_text() for path in (ROOT / "etl_lib").rglob("*.py"))
    names = {match[match.lastindex] for match in re.finditer(pattern, code)}
    assert len(names) >= least
    assert names <= set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/checks.md").read_text(), re.MULTILINE))
