#!/usr/bin/env python3
"""Usage: budget.py LINKER ARCHIVE TYPE_SIZES

Links each embedded part of the thumbv7em archive alone, and fails if its code, its state, or the stack of any of
its functions is over budget. TYPE_SIZES is what rustc's -Zprint-type-sizes says of the C interface.
"""

import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from stack import deepest_calls, run, symbol_rows

KIB = 1024


@dataclass
class Part:
    name: str
    functions: str
    state_type: str
    code: int
    state: int
    stack: int


PARTS = [
    Part("Forward pass", "live|vmcs_table", "live::Stream", 24 * KIB, 512, 1024),
    Part("Writer", "writer", "TraceWriter", 12 * KIB, 192, 1024),
    Part("Ring and sink", "ring|sink", "ring::", 8 * KIB, 512, 512),
    Part("Packet decoder", "decoder|packet", "TimedDecoder", 16 * KIB, 384, 768),
    Part("VM tracker", "vmx", "vmx::.*Tracker", 24 * KIB, 1536, 1536),
    Part("Monitor", "monitor|vmcs_table", "MonitorWithTables", 40 * KIB, 2048, 2560),
    Part("Flow decoder", "flow(?!_get_stream|_visit_stream)", "flow::FlowDecoder", 48 * KIB, 2048, 2560),
    Part("pKVM tracker", "pkvm", "pkvm::.*Tracker", 16 * KIB, 512, 2048),
]


def check(part: Part, linker: str, archive: str, type_sizes: str, image: str) -> bool:
    names = [row[0] for row in symbol_rows(archive) if row and re.match(f"ptcorr_({part.functions})_", row[0])]
    roots = [f"--undefined={name}" for name in names]
    run(linker, "-flavor", "gnu", "--gc-sections", "--emit-relocs", f"--entry={names[0]}", *roots, "-o", image, archive)
    sections = re.findall(r"^\.(?:text|rodata|data) +(\d+)", run("llvm-size", "-A", image), re.MULTILINE)
    states = re.findall(rf"type: `state::Tagged<[^`]*{part.state_type}[^`]*>`: (\d+) bytes", type_sizes)
    chain = max(deepest_calls(image).values(), key=lambda chain: sum(function.frame for function in chain))
    figures = [
        (sum(map(int, sections)), part.code),
        (max(map(int, states)), part.state),
        (sum(function.frame for function in chain), part.stack),
    ]
    fits = all(used <= budget for used, budget in figures)
    print(f"{part.name:<16}", *(f"{used:>7} of {budget:>5}" for used, budget in figures), "" if fits else "OVER BUDGET")
    if not fits:
        print("  deepest calls:", *(f"{function.frame:>8} {function.name}" for function in chain), sep="\n")
    return fits


def main(linker: str, archive: str, type_sizes: str) -> bool:
    print(f"{'Bytes':<16} {'code':>16} {'state':>16} {'stack':>16}")
    sizes = Path(type_sizes).read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        results = [check(part, linker, archive, sizes, f"{folder}/image") for part in PARTS]
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
