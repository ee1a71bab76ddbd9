#!/usr/bin/env python3
"""Prints the ABI of a header as clang sees it: values, typedefs, prototypes, sizes and offsets."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

TARGETS = {"64-bit": "x86_64-unknown-none", "32-bit": "thumbv7em-none-eabihf"}


def clang(source: str, *arguments: str, target: str = TARGETS["64-bit"]) -> str:
    command = ["clang", f"--target={target}", "-ffreestanding", *arguments, "-xc", "-"]
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def evaluate(header: str, expressions: list[str], target: str) -> list[int]:
    source = header + "".join(f"const long long value{n} = {text};\n" for n, text in enumerate(expressions))
    code = clang(source, "-S", "-emit-llvm", "-o-", target=target)
    values = [int(value) for value in re.findall(r"^@value\d+ = .* i64 (-?\d+)", code, re.MULTILINE)]
    assert len(values) == len(expressions)
    return values


def numbers(header: str) -> dict[str, list[str]]:
    """For each line of the snapshot that has numbers, the C expressions that give them."""
    lines = {}
    for name in re.findall(r"^#define (PTCORR_(?!VERSION)\w+) \S", clang(header, "-E", "-dM"), re.MULTILINE):
        lines[f"value {name} = {{}}"] = [name]
    for node in declarations(header, "RecordDecl"):
        struct = f"struct {node['name']}"
        if not node.get("completeDefinition"):
            continue
        lines[f"{struct}: size {{}}, align {{}}"] = [f"sizeof({struct})", f"_Alignof({struct})"]
        for field in node["inner"]:
            if field["kind"] == "FieldDecl":
                line = f"{struct}: at {{:>3}}, {field['name']}: {field['type']['qualType']}"
                lines[line] = [f"offsetof({struct}, {field['name']})"]
    return lines


def declarations(header: str, kind: str) -> list[dict[str, Any]]:
    unit = json.loads(clang(header, "-fsyntax-only", "-Xclang", "-ast-dump=json"))
    return [node for node in unit["inner"] if node["kind"] == kind and node.get("name", "").startswith("ptcorr_")]


def snapshot(header: str) -> Iterator[str]:
    for kind, word in ("FunctionDecl", "function"), ("TypedefDecl", "typedef"):
        for node in declarations(header, kind):
            if node["type"]["qualType"] != f"struct {node['name']}":
                yield f"{word} {node['name']}: {node['type']['qualType']}"
    lines = numbers(header)
    expressions = [expression for group in lines.values() for expression in group]
    wide, narrow = (iter(evaluate(header, expressions, target)) for target in TARGETS.values())
    for line, group in lines.items():
        on_wide, on_narrow = ([next(values) for _ in group] for values in (wide, narrow))
        note = "" if on_wide == on_narrow else f" (32-bit: {', '.join(map(str, on_narrow))})"
        yield line.format(*on_wide) + note


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as file:
        print("# Made by `make abi`. After a release, only append: fields, sizes of growable structs, new names.")
        print("\n".join(sorted(snapshot(file.read()))))
