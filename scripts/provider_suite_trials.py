"""Try the provider suite on many seeds: `python scripts/provider_suite_trials.py [RUNS]`.

Each broken provider must fail the rule that names its bug, and no correct one may fail any rule.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from lite_agent.testing.conformance import check_conformance
from tests.conformance.providers import plain
from tests.conformance.providers.broken import BROKEN
from tests.conformance.test_providers import CORRECT, LACKS


def trial(name: str, seed: int) -> str | None:
    if name in BROKEN:
        rule, factory = BROKEN[name]
        report = check_conformance("provider", factory, rules=rule, seed=seed)
        return f"{name} was not caught with seed {seed}" if report else None
    report = check_conformance("provider", getattr(plain, name), seed=seed)
    return "\n".join(f"{name}: {failure}" for failure in report.failures)


def main() -> int:
    runs = int(sys.argv[1]) if sys.argv[1:] else 20
    correct, wrong = [*LACKS, *CORRECT], 0
    with ThreadPoolExecutor(6) as pool:  # much of a trial is waiting
        trials = [
            pool.submit(trial, it, seed) for seed in range(runs) for it in [*correct, *BROKEN]
        ]
        for problem in filter(None, (future.result() for future in trials)):
            wrong += 1
            print(problem, flush=True)
    print(f"{len(BROKEN)} broken and {len(correct)} correct providers, {runs} runs: {wrong} wrong")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
