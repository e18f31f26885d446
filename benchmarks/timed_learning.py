"""Build SOURCE into DATASET with the release on PYTHONPATH, and print the CPU time of training its listener."""

import json
import sys
import time

import numpy as np

import etl_lib
from etl_lib.listener import ctc, learning


def main(source: str, dataset: str) -> None:
    learn, seconds = learning.learn, []

    def timed(*arguments):
        started = time.process_time()
        network = learn(*arguments)
        seconds.append(time.process_time() - started)
        return network

    for function in (ctc.gradient, ctc.prefix_losses):  # compiled beforehand, since only one side may have it cached
        function(np.ones((2, 2), np.float32), np.ones(1, np.uint32))
    learning.learn = timed
    etl_lib.build(source, dataset, workers=1, settings={"checks.listen": True})
    print(json.dumps({"cpu_seconds": seconds[0]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
