"""Five rounds of every fault, applied to one run on the 720 lung nodules, beside an undisturbed run."""

import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.timing import duration, header, row
from tests.chaos import Chaos, results
from tests.clusters import Cluster
from tests.public import DATA
from tests.servers import PostgreSQL, Redis, small_disk
from tests.users import Hepaflow

# A grid this fine makes each extraction long enough for faults to land in it.
PARAMS = "imageType: {Original: {}, Wavelet: {}}\nsetting: {resampledPixelSpacing: [0.16, 0.16, 0.16]}"


def main():
    with tempfile.TemporaryDirectory() as name:
        (params := (folder := Path(name)) / "params.yaml").write_text(PARAMS)
        arguments = DATA / "lidc-nodules/manifest.csv", "--params", params
        (calm := Hepaflow(folder / "calm"))("run", *arguments)
        began = time.perf_counter()
        with (
            small_disk(folder / "store") as mounted,
            PostgreSQL(durable=True) as postgresql,
            Redis() as redis,
            Cluster(folder, postgresql, redis) as cluster,
        ):
            chaos = Chaos(cluster, arguments, seed=0, outages=[60, 2, 20, 5, 10], small_store=mounted)
            chaos.play(extractions=720, rounds=5)
            found, ended = results(cluster), cluster.jobs()
            same = found == results(calm) and ended == calm.jobs() + Counter(
                {("odd", "quarantined"): len(chaos.bad_jobs)}
            )
            repeated = cluster.count("jobs WHERE attempts > 1 AND kind <> 'odd'")
    header("Faults", "Time", "Features", "Predictions", "Jobs that ran again", "Quarantined", "As undisturbed")
    counts = len(found["features"]), len(found["predictions"]), repeated, ended["odd", "quarantined"]
    row(chaos.applied.total(), duration(time.perf_counter() - began), *counts, "yes" if same else "NO")
    print(f"\n{dict(chaos.applied)}")
    assert same
