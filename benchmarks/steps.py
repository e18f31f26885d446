"""Where a build's time goes. As a program it is `speech-etl`, and ends by printing each step's seconds as JSON."""

import atexit
import json
import time
from collections import Counter
from importlib import import_module

STEPS = {
    "manifest": ["build.manifest"],
    "extract": ["steps.extract.extract"],
    "judge, plan": ["steps.judge.judge", "build.plan"],
    "shard, validate": ["steps.validate.shard_and_validate"],
    "publish": ["build.publish"],
}


def time_steps() -> Counter:
    seconds = Counter()

    def timed(step, function):
        def wrapper(*arguments):
            started = time.perf_counter()
            result = function(*arguments)
            seconds[step] += time.perf_counter() - started
            return result

        return wrapper

    for step, names in STEPS.items():
        for module, name in (name.rsplit(".", 1) for name in names):
            module = import_module(f"etl_lib.building.{module}")
            setattr(module, name, timed(step, getattr(module, name)))
    return seconds


if __name__ == "__main__":
    from etl_lib import cli

    command = cli.app

    def app(**options):
        seconds = time_steps()  # only now, so that the imports meet the process as `main` has set it up
        atexit.register(lambda: print(json.dumps(seconds)))
        command(**options)

    cli.app = app
    cli.main()
