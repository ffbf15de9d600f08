"""Stands in for a teacher's interpreter. Its score is the ratio of the lengths, which a proxy can learn."""

import json
import os
import random
import sys

if "-c" not in sys.argv:
    print(os.environ.get("FAKE_GPUS", int(bool(os.environ.get("KLETTER_JOB_GPUS")))), '\n"ready"', flush=True)
    for number, line in enumerate(sys.stdin):
        if number == int(os.environ.get("FAKE_DIES_AT", -1)):
            sys.exit(3)
        pairs = [window[:2] for window in json.loads(line)]
        with open(os.environ["FAKE_LOG"], "a") as log:
            print(sys.argv[-2], len(pairs), file=log)
        noise = os.environ.get("FAKE_NOISE")
        print(json.dumps([random.Random(a).random() if noise else len(b) / len(a) / 1.5 for a, b in pairs]), flush=True)
