"""The latest figures of each workload, kept so that one can be measured again without all the others."""

import json

from benchmarks import ROOT
from benchmarks.figures import Figure
from benchmarks.workloads import WORKLOADS, Contestant

FOLDER = ROOT / ".venv-bench" / "figures"


def keep(name, figures):
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{name}.json").write_text(json.dumps(list(figures.items())), encoding="utf-8")


def latest():
    """The figures of every workload, by contestant."""
    results = {}
    for name in WORKLOADS:
        path = FOLDER / f"{name}.json"
        if not path.exists():
            raise SystemExit(f"The workload {name} has not been measured. Run the benchmark without --only.")
        pairs = json.loads(path.read_text(encoding="utf-8"))
        results[name] = {Contestant(*contestant): Figure(*figure) for contestant, figure in pairs}
    return results
