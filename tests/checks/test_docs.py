import re
from pathlib import Path

from etl_lib.schema.findings import WARNINGS
from etl_lib.schema.rejects import Reason

ROOT = Path(__file__).parents[2]
DOCUMENTED = set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/reference/checks.md").read_text(), re.MULTILINE))


def test_each_reason_and_warning_has_a_row_in_the_docs():
    assert {*Reason, *WARNINGS} <= DOCUMENTED


def test_so_has_each_check_that_the_code_names():
    code = "\n".join(path.read_text() for path in (ROOT / "etl_lib").rglob("*.py"))
    names = set(re.findall(r'(?:(?:Marks|Remark|Measure)\(\s*|Finding\(check=)"([a-z_]+)"', code))
    assert len(names) >= 15
    assert names <= DOCUMENTED
