"""The CPU benchmark: `python -m experiments.benchmark LIST.csv [WORK ...]`."""

import argparse
import itertools
import sys
import warnings
from pathlib import Path
from statistics import geometric_mean

from experiments.benchmark import discriminative, features, files, fitting, scoring
from experiments.benchmark.race import CORES, Result
from experiments.benchmark.speech import Corpus, Shape
from experiments.timing import print_table, warm_up
from spkid_torch import kernels

WORKS = {
    "mfcc": features.mfcc,
    "kmeans": fitting.kmeans,
    "em": fitting.em,
    "vq": scoring.vq,
    "gmm": scoring.gmm,
    "gvq": discriminative.gvq,
    "mmd": discriminative.mmd,
    "whole": discriminative.to_the_end,
    "identify": files.identify,
}
GRIDS = {
    "main": ((10, 168, 630, 5000), (16, 64), (30, 36, 90)),
    "untuned": ((37, 1200), (24, 100), (26, 58)),
    "one": ((630,), (16,), (36,)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path, help="16 kHz mono clips with a train/test split")
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(WORKS)}; or all")
    parser.add_argument("--grid", choices=GRIDS, default="main")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - WORKS.keys():
        parser.error(f"no such work: {', '.join(unknown)}")
    warnings.simplefilter("ignore")  # The peers warn that they were stopped before converging.

    corpus = Corpus(arguments.manifest)
    shapes = list(itertools.starmap(Shape, itertools.product(*GRIDS[arguments.grid])))
    results: dict[str, list[Result]] = {}
    with kernels.pinned():
        warm_up()
        for work in arguments.works or WORKS:
            for each in WORKS[work](corpus, shapes):
                times = f"{each.ours:.3g} s against {each.theirs:.3g} s ({each.peer})"
                print(
                    f"{each.work}, {each.shape}: {each.ratio:.1f}x, {times} {each.note}",
                    file=sys.stderr,
                )
                results.setdefault(each.work, []).append(each)
    print(f"{CORES} cores; matrix products run at {scoring.product_rate() / 1e9:.0f} GFLOP/s.")
    header = ["work", "fastest peer", "speed-up", "least", "most", "share of the product rate"]
    print_table(header, map(_summary, results.values()))


def _summary(results: list[Result]) -> list[str]:
    ratios, first = [each.ratio for each in results], results[0]
    peers = sorted({each.peer.split(",")[0].split(" by ")[0] for each in results})
    spread = [f"{min(ratios):.1f}x", f"{max(ratios):.1f}x"] if len(results) > 1 else ["", ""]
    share = f"{geometric_mean(float(each.note) for each in results):.0%}" if first.note else ""
    work = first.work if len(results) > 1 else f"{first.work} ({first.shape})"
    return [work, " or ".join(peers), f"{geometric_mean(ratios):.1f}x", *spread, share]


main()
