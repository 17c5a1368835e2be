"""The validity study beside its peers: `python -m bench.validity`.

Samples of real surveys lose answers at random given other columns, and are imputed and pooled.
Each repeat is stored, so the same command goes on where it stopped. After a change to a library,
delete its folder under results/validity.
"""

import argparse
import sys
from collections.abc import Iterator, Mapping
from functools import partial

import torch

from bench.machine import describe_machine, python_version
from bench.options import add_device_and_output, positive
from bench.report import exit_code, write_report
from bench.rscript import r_version
from bench.speed.workloads import Unavailable
from bench.validity.imputers import OURS, PEERS, PLAIN, Imputer, ours
from bench.validity.populations import POPULATIONS, Population
from bench.validity.store import Store
from bench.validity.tables import summarise

# With 2,000 repeats coverage is known to half a point. The peers are too slow for so many.
REPEATS = {OURS: 2000, PLAIN: 120, "mice": 300, "mice-cart": 120, "miceforest": 20}
BATCH = 30  # samples for one R process, and so the most that a stopped run loses


def main(arguments: list[str] | None = None) -> int:
    given = _parser().parse_args(arguments)
    torch.set_num_threads(1)
    notes: list[str] = []
    populations = list(_available(given.populations, notes))
    imputers = _imputers(given.libraries, given.device, notes)
    if not populations or not imputers:
        sys.exit(" ".join(notes))
    store = Store(given.output / "validity")
    counts = {name: min(given.repeats, given.other_repeats or REPEATS[name]) for name in imputers}
    counts |= {OURS: given.repeats} if OURS in counts else {}
    repeats = {name: range(given.first, given.first + count) for name, count in counts.items()}
    for library, own in repeats.items():
        for start in range(0, len(own), BATCH):
            for population in populations:
                store.fill(library, imputers[library], population, own[start : start + BATCH])
            print(f"{library}: {min(start + BATCH, len(own))} of {len(own)}", file=sys.stderr)
    tables, targets = summarise(store, populations, repeats)
    machine = describe_machine(given.device, ["miceforest", "lightgbm"], ["mice"])
    print(write_report("validity", machine, tables, targets, notes, given.output))
    return exit_code(targets)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench.validity", description=__doc__)
    parser.add_argument("--populations", nargs="+", choices=POPULATIONS, default=list(POPULATIONS))
    parser.add_argument("--libraries", nargs="+", choices=REPEATS, default=list(REPEATS))
    parser.add_argument("--repeats", type=positive, default=REPEATS[OURS], help="of our default")
    parser.add_argument("--other-repeats", type=positive, help="default: 20 to 300, by library")
    parser.add_argument("--first", type=positive, default=0, help="a first seed other than 0")
    add_device_and_output(parser)
    return parser


def _available(names: list[str], notes: list[str]) -> Iterator[Population]:
    for name in names:
        try:
            _ = POPULATIONS[name].rows
        except (Unavailable, ImportError) as reason:
            notes.append(f"{name} is left out: {reason}.")
        else:
            yield POPULATIONS[name]


def _imputers(names: list[str], device: str, notes: list[str]) -> Mapping[str, Imputer]:
    known: dict[str, Imputer] = {
        OURS: partial(ours, device=device),
        PLAIN: partial(ours, device=device, screen=False),
        **PEERS,
    }
    absent = [
        name
        for name in names
        if name in PEERS
        and not (python_version(name) if name == "miceforest" else r_version("mice"))
    ]
    notes += [f"{name} is left out: it is not installed." for name in absent]
    return {name: known[name] for name in names if name not in absent}
