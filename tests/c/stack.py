"""Bounds the stack of each function of a thumbv7em image, from its machine code.

Every push and stack adjustment of a function is added along the deepest chain of calls. A call through a pointer
may reach any function that is not running, and whose address lies in data or was taken by one of the callers.
The stack of a C callback is not counted.
"""

import re
import subprocess
import sys
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

BRANCH = re.compile(r"(b|bl|cbn?z)(eq|ne|[cv][cs]|hs|lo|mi|pl|hi|ls|[gl][et])?(\.w)?")


@dataclass
class Function:
    name: str
    frame: int = 0
    targets: set[int] = field(default_factory=set)
    points_at: set[int] = field(default_factory=set)
    calls_pointer: bool = False


def run(*command: str) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def symbol_rows(image: str) -> list[list[str]]:
    """Each symbol's name, type, address and size."""
    return [line.split() for line in run("llvm-nm", "--portability", "--defined-only", image).splitlines()]


def stack_taken(mnemonic: str, operands: str) -> int:
    if mnemonic.startswith(("push", "vpush")):
        return sum(8 if register.startswith("d") else 4 for register in re.findall(r"\w+", operands))
    if mnemonic.startswith("sub") and operands.startswith("sp,"):
        amount = re.fullmatch(r"sp, (?:sp, )?#(\d+)", operands)
        if not amount:
            sys.exit(f"cannot bound the stack: {mnemonic} {operands}")
        return int(amount[1])
    pushed = re.search(r"\[sp, #-(\d+)\]!", operands)
    return int(pushed[1]) if pushed else 0


def disassemble(image: str) -> dict[int, Function]:
    functions: dict[int, Function] = {}
    sizes = {int(row[2], 16): int(row[3], 16) for row in symbol_rows(image)}
    listing = run("llvm-objdump", "--disassemble", "--demangle", "--no-show-raw-insn", "--mcpu=cortex-m4", image)
    for line in listing.splitlines():
        if (label := re.fullmatch(r"([0-9a-f]+) <([^$].*)>:", line)) is not None:
            start = int(label[1], 16)
            function = functions[start] = Function(label[2])
        elif (code := re.match(r"\s*([0-9a-f]+):\s+\t(\S+)\s*([^@]*)", line)) is not None:
            # The linker's padding between functions reads as a branch.
            if 0 < sizes[start] <= int(code[1], 16) - start:
                continue
            mnemonic, operands = code[2], code[3].strip()
            function.frame += stack_taken(mnemonic, operands)
            if BRANCH.fullmatch(mnemonic):
                function.targets.add(int(re.findall(r"0x[0-9a-f]+", operands)[0], 16))
            elif mnemonic.startswith(("blx", "bx")) and operands != "lr":
                function.calls_pointer = True
    return functions


def holder(functions: dict[int, Function], address: int) -> int:
    return max(start for start in functions if start <= address)


def note_addresses_taken(image: str, functions: dict[int, Function]) -> None:
    pattern = r"^([0-9a-f]+) +\S+ R_ARM_(ABS32|THM_MOVW)\S* +([0-9a-f]+)"
    for place, kind, value in re.findall(pattern, run("llvm-readelf", "--relocs", image), re.MULTILINE):
        # A pointer to Thumb code is odd. One that lies in data is in anyone's reach.
        if (target := int(value, 16) - 1) in functions:
            takers = functions if kind == "ABS32" else [holder(functions, int(place, 16))]
            for taker in takers:
                functions[taker].points_at.add(target)


def direct_callees(functions: dict[int, Function], start: int) -> set[int]:
    return {holder(functions, target) for target in functions[start].targets} - {start}


def deepest_stack(functions: dict[int, Function], chain: list[int]) -> tuple[int, list[int]]:
    """The most stack that the last function of a chain of calls takes, and the chain that takes it."""
    function, callees = functions[chain[-1]], direct_callees(functions, chain[-1])
    if function.calls_pointer:
        callees |= {target for caller in chain for target in functions[caller].points_at}
    below = (deepest_stack(functions, [*chain, callee]) for callee in callees - set(chain))
    depth, deepest = max(below, default=(0, chain))
    return function.frame + depth, deepest


def deepest_calls(image: str) -> dict[str, list[Function]]:
    """For each function of the header, the chain of calls that takes the most stack."""
    functions = disassemble(image)
    note_addresses_taken(image, functions)
    # Raises an error if any function is recursive.
    TopologicalSorter({start: direct_callees(functions, start) for start in functions}).prepare()
    return {
        function.name: [functions[callee] for callee in deepest_stack(functions, [start])[1]]
        for start, function in functions.items()
        if re.fullmatch(r"ptcorr_\w+", function.name)
    }
