#!/usr/bin/env python3
"""Usage: order_header.py SOURCE_FOLDER < HEADER

cbindgen sorts a header by kind: all constants, then all types, then all functions. This prints it by topic. A
topic is a module of the crate, its title is the first line of the module's comment, and its items keep the order
of the source.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

# What a reader needs first. The other modules follow by name.
FIRST = ["status", "version", "config", "finding", "recording", "guests", "flow", "batch", "live", "vmx", "monitor"]

C_ITEM = re.compile(r"(?:/\*\*\n.*?\*/\n)?(#define [^\n]*|typedef struct \w+ \{.*?\n\} \w+;|[^;]*;)\n", re.DOTALL)
RUST_ITEM = re.compile(r"^pub [^=(:{]*?\b(ptcorr_\w+)", re.MULTILINE | re.IGNORECASE)
NAME = re.compile(r"\bptcorr_\w+", re.IGNORECASE)
OPEN = '#ifdef __cplusplus\nextern "C" {\n#endif // __cplusplus\n'
CLOSE = '#ifdef __cplusplus\n}  // extern "C"\n'


@dataclass
class Item:
    text: str
    uses: list[str]


@dataclass
class Topic:
    title: str
    names: list[str]


def read_items(declarations: str) -> dict[str, Item]:
    items = {}
    while declarations := declarations.lstrip():
        found = C_ITEM.match(declarations)
        if not found:
            sys.exit(f"cannot read the header at: {declarations[:80]}")
        code = re.sub(r"/\*.*?\*/", "", found[1], flags=re.DOTALL)
        declared = re.search(r"(?:#define |\(\*)(\w+)|(\w+)\((?!\*)|(\w+);$", code)
        assert declared
        name = declared[declared.lastindex or 0]
        if code.startswith("typedef struct"):
            name = code.split()[2]
        items[name] = Item(found[0], [used for used in NAME.findall(code) if used != name])
        declarations = declarations[found.end() :]
    return items


def read_topics(source: Path, items: dict[str, Item]) -> list[Topic]:
    modules = FIRST + sorted({path.stem for path in source.iterdir()} - set(FIRST))
    topics = []
    for module in modules:
        files = [*source.glob(f"{module}.rs"), *source.glob(f"{module}/**/*.rs")]
        files.sort(key=lambda file: (file.stem not in (module, "mod"), file))
        texts = [file.read_text(encoding="utf-8") for file in files]
        if names := [name for text in texts for name in RUST_ITEM.findall(text) if name in items]:
            topics.append(Topic(texts[0].splitlines()[0].removeprefix("//! "), names))
    if missing := set(items).difference(*(topic.names for topic in topics)):
        sys.exit(f"no module of {source} defines {', '.join(sorted(missing))}")
    return topics


def in_order_of_use(topics: list[Topic], items: dict[str, Item]) -> list[Topic]:
    """Moves a topic up if an earlier one uses its types."""
    home = {name: index for index, topic in enumerate(topics) for name in topic.names}
    seen, ordered = set(), []

    def visit(index: int) -> None:
        if index not in seen:
            seen.add(index)
            for needed in sorted({home[used] for name in topics[index].names for used in items[name].uses}):
                visit(needed)
            ordered.append(topics[index])

    for index in range(len(topics)):
        visit(index)
    return ordered


def declare(name: str, waiting: dict[str, Item]) -> None:
    """Prints an item once, after whatever C needs to have seen before it."""
    if item := waiting.pop(name, None):
        for used in item.uses:
            declare(used, waiting)
        print(item.text)


def main(source: Path) -> None:
    preamble, includes, rest = sys.stdin.read().partition("#include <stdint.h>\n")
    declarations, close, end = rest.partition(CLOSE)
    items = read_items(declarations.replace(OPEN, ""))
    topics = in_order_of_use(read_topics(source, items), items)
    contents = "".join(f" *   {number:>2}. {topic.title}\n" for number, topic in enumerate(topics, 1))
    print(preamble.replace(" */\n\n#ifndef", f" *\n * Topics\n{contents} */\n\n#ifndef") + includes)
    print(OPEN)
    for number, topic in enumerate(topics, 1):
        print(f"/* {'=' * 104}\n * {number}. {topic.title}\n * {'=' * 104} */\n")
        for name in topic.names:
            declare(name, items)
    print(close + end, end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
