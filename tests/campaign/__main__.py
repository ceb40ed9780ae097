"""python -m tests.campaign [RUNS [FIRST_SEED]]"""

import os
import sys

from tests.campaign.runner import campaign


def main(runs=250, first=0):
    for name in [name for name in os.environ if name.startswith("BACKSTAY_")]:
        if name != "BACKSTAY_CACHE":
            del os.environ[name]
    failed = 0
    with campaign() as played:
        for seed in range(first, first + runs):
            outcome = played.run(seed)
            failed += bool(outcome.problems)
            print(outcome, flush=True)
    print(f"{runs - failed} of {runs} runs recovered.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
