"""`python -m tests.histories.faults_put_back` shows that the stateful test finds known faults.

It takes each fix out of a copy of the code in turn, and runs that test alone. It fails if a fault goes unnoticed.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]

# For each fault: a file, the text of the fix, and what stands in its place.
FAULTS = {
    "a confirmation covers every partition": (
        "etl_lib/checks/gate.py",
        "(named and request.confirm_removal)",
        "request.confirm_removal",
    ),
    "a shard's receipt does not name the partition": (
        "etl_lib/building/steps/shard.py",
        '["partition", "id", ',
        '["id", ',
    ),
    "only its own file shows that a version exists": (
        "etl_lib/catalog/history.py",
        "for path in store.paths(folder) if",
        'for path in store.paths(folder) if folder not in ("copies", "published") and',
    ),
    "a rollback does not say whom it no longer excludes": (
        "etl_lib/cli/versions.py",
        "step.no_longer_excluded(store, published).items()",
        "()",
    ),
}


def first_failure(path, fix, fault):
    """The history that fails first and its complaint, or None."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("etl_lib", "tests"):
            shutil.copytree(ROOT / name, Path(folder, name))
        shutil.copy(ROOT / "pyproject.toml", folder)
        code = (ROOT / path).read_text()
        if code.count(fix) != 1:
            sys.exit(f"{path} no longer holds {fix!r} once. Bring this script's patch up to date.")
        Path(folder, path).write_text(code.replace(fix, fault))
        command = [sys.executable, "-m", "pytest", "-x", "--tb=short", "tests/histories/test_stateful.py"]
        environment = os.environ | {"PYTHONPATH": folder}
        output = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout
    # Only a failed assertion counts: a patch that merely broke the code would prove nothing.
    found = re.search(r"(?ms)^_+ test_\w+\[(\d+)\] _+$.*?^E +AssertionError: ([^\n]*)", output)
    return found and f"history {found[1]}: {found[2][:160]}"


def main():
    missed = 0
    for name, patch in FAULTS.items():
        failure = first_failure(*patch)
        print(f"{name}\n  {f'found by {failure}' if failure else 'NOT FOUND'}", flush=True)
        missed += not failure
    sys.exit(missed)


if __name__ == "__main__":
    main()
