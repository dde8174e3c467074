"""Our power flow against OpenDSS's, on any master files: accuracy and speed.

    taskset -c 0 python benchmarks/circuits.py accuracy|speed MASTER.dss [MASTER.dss ...]

OpenDSS reads the files by itself here, so name only files that you trust.
"""

import argparse
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import jax
import numpy as np
from feeder_model import BATCH, rate
from opendssdirect import dss as first_engine

from tailbound.core.errors import InputError, RunError
from tailbound.envs.feeder import load_network


class Reference:
    """OpenDSS, solved as written. If `frozen`, controls then stop and loads hold their power."""

    def __init__(self, path, frozen=True):
        self.dss = dss = first_engine.NewContext()
        dss.Basic.AllowEditor(False)
        path = Path(path).resolve()
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            dss.Basic.DataPath(folder)
            dss(f'redirect "{path}"\nset maxiterations=200 maxcontroliter=100\nsolve')
        if frozen:
            dss("set controlmode=off\nbatchedit load..* model=1 vminpu=0 vlowpu=0 vmaxpu=9")
            for kind in ("generator", "pvsystem", "storage"):
                dss(f"batchedit {kind}..* model=1 vminpu=0.5 vmaxpu=2")
        dss("set loadmult=1 tolerance=1e-9")

    def voltages(self, p, q):
        loads = self.dss.Loads
        for index, (kw, kvar) in enumerate(zip(p, q, strict=True), 1):
            loads.Idx(index)
            loads.kW(kw)
            loads.kvar(kvar)
        self.dss.Solution.Solve()
        return np.array(self.dss.Circuit.AllBusMagPu())

    def line_loadings(self, names):
        lines, element = self.dss.Lines, self.dss.CktElement
        return [
            lines.Name(n) or max(element.CurrentsMagAng()[::2]) / lines.NormAmps() for n in names
        ]

    def unbalances(self, buses):
        found = []
        for bus in buses:
            self.dss.Circuit.SetActiveBus(bus)
            _, *sequences = self.dss.Bus.SeqVoltages()
            found.append(min(sequences) / max(sequences))
        return found


def cases(network, shares):
    """The rated powers times each share, and then times 0.8 to 1.2 for each load."""
    rated = np.array([own.kva for own in network.customers[: len(network.loads)]])
    powers = rated * np.outer(shares, np.ones(len(rated)))
    powers *= np.random.default_rng(0).uniform(0.8, 1.2, powers.shape)
    return powers.real, powers.imag


def errors(network, reference, shares=(1, 0, 0.5, -0.5)):
    """The largest errors in voltage, unbalance and lines' loading, and the lowest voltage."""
    found = []
    for p, q in zip(*cases(network, shares), strict=True):
        ours, theirs, signals = (
            network.voltages(p, q),
            reference.voltages(p, q),
            network.signals(p, q),
        )
        row = [np.nanmax(abs(ours - theirs))]
        for name, read in {
            "unbalance": reference.unbalances,
            "line_loading": reference.line_loadings,
        }.items():
            labels = network.gauges[name].labels if name in signals else ()
            row.append(abs(signals.get(name, 0) - np.array(read(labels))).max(initial=0))
        found.append([*row, -signals["voltage"].min()])
    return np.max(found, 0) * (1, 1, 1, -1)


def accuracy(paths):
    print("| Circuit | Nodes | Ports | Seconds to read | Lowest voltage | Voltage error ", end="")
    print("| Unbalance error | Line loading error |\n" + "|---" * 8 + "|")
    for path in paths:
        try:
            began = time.perf_counter()
            network = load_network(path)
            sizes = f"{len(network.nodes.labels):,} | {len(network.owners):,}"
            seconds = time.perf_counter() - began
            *found, lowest = errors(network, Reference(path))
        except (InputError, RunError) as error:
            print(f"| {path.name} | {error} |")
            continue
        figures = " | ".join(f"{error:.0e}" for error in found)
        print(f"| {path.name} | {sizes} | {seconds:.1f} | {lowest:.2f} | {figures} |", flush=True)


def rates(path):
    network, reference = load_network(path), Reference(path)
    reference.dss("set tolerance=1e-5")
    p, q = cases(network, np.linspace(0.5, 1, BATCH))

    def for_limits(p, q):
        readings = network.flow(p, q).readings
        return {name: readings[name] for name in readings.keys() - {"line_loading"}}

    signals, by_load = jax.jit(jax.vmap(for_limits, -1, -1)), np.float32([p.T, q.T])
    return (
        rate(lambda: list(map(reference.voltages, p.tolist(), q.tolist(), strict=True)), BATCH),
        rate(lambda: network.voltages(p, q), BATCH),
        rate(lambda: signals(*by_load), BATCH),
    )


def speed(paths):
    print("| Circuit | OpenDSS | Ours, every node | Ratio | Ours, the signals | Ratio |")
    print("|---" * 6 + "|")
    for path in paths:
        theirs, *ours = rates(path)
        figures = " | ".join(f"{own:,.0f} | {own / theirs:.0f}" for own in ours)
        print(f"| {path.name} | {theirs:,.0f} | {figures} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "speed"])
    parser.add_argument("paths", type=Path, nargs="+")
    options = parser.parse_args()
    {"accuracy": accuracy, "speed": speed}[options.part](options.paths)
