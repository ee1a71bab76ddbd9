#!/usr/bin/env python3
"""Checks what the two collector examples write.

Usage: collectors.py firmware PTCORR RECORDING SIMULATED_FOLDER
       collectors.py linux PTCORR MOCKED_RECORDER SIMULATED_FOLDER
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

TICKS_PER_MS = 2_400_000

Exit = tuple[int, int, str]


def run(*command: str | Path, replay: Path | str = "") -> str:
    environment = {**os.environ, "REPLAY": str(replay)}
    finished = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    expect(finished.returncode == 0, f"{command}\n{finished.stderr}")
    return finished.stdout


def expect(holds: bool, what: str) -> None:
    if not holds:
        sys.exit(f"failed: {what}")


def exits_and_losses(ptcorr: str, recording: Path) -> tuple[list[Exit], int]:
    """Each exit as its TSC, CPU and VMCS."""
    events = [json.loads(line) for line in run(ptcorr, "events", "--json", recording).splitlines()]
    exits = [(int(event["tsc"], 16), event["cpu"], event["vmcs"]) for event in events if event["kind"] == "vm-exit"]
    return exits, sum(event["kind"] == "lost" for event in events)


def tscs_by_perf(ptcorr: str, recording: Path, work: Path) -> list[int]:
    """The TSC packets that perf lists in the file form, where it must find no bad packet."""
    run(ptcorr, "convert", recording, "--overwrite", "-o", work / "file-form")
    listing = run("perf", "report", "-D", "-f", "-i", work / "file-form")
    expect("Bad packet" not in listing, f"perf reads every packet of {recording}")
    return [int(tsc, 16) for tsc in re.findall(r" TSC (0x\w+)", listing)]


def true_tscs(ptcorr: str, recording: Path, work: Path) -> set[int]:
    if (truth := recording.with_suffix(".truth")).exists():
        return {int(tsc, 16) for tsc in re.findall(r"^tsc \d+ \w+ (\w+)", truth.read_text(), re.MULTILINE)}
    run(ptcorr, "correlate", recording, "--overwrite", "-o", work / "correlated")
    return {int(tsc, 16) for tsc in re.findall(r" TSC (0x\w+)", run(ptcorr, "dump", work / "correlated"))}


def check_firmware(ptcorr: str, recording: Path, simulated: Path, work: Path) -> None:
    run(ptcorr, "stats", recording)
    true_exits = (simulated / "collector.exits").read_text().splitlines()
    true_stamps = [int(tsc, 16) for tsc in (simulated / "collector.stamps").read_text().split()]
    expect(tscs_by_perf(ptcorr, recording, work) == true_stamps, "the stamps were sent in host time")
    for form in recording, work / "file-form":
        exits, losses = exits_and_losses(ptcorr, form)
        expect([f"{vmcs} {tsc:#x}" for tsc, _, vmcs in exits] == true_exits, f"{form} has the true exits")
        expect(losses == 1, f"{form} has one loss")
    print(f"{recording}: {len(true_exits)} true exits and one loss, in both forms")


def replays(simulated: Path, work: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each recording, with the options that give the recorder the same ring."""
    yield simulated / "rings/small-ring", ["-k", "32"]
    yield simulated / "rings/snapshot", ["-S", "-k", "32"]
    shared = Path(os.environ.get("PTCORR_SHARED", "../shared"))
    if not shared.exists():
        print(f"SKIPPED the recordings of real KVM: {shared} is missing")
        return
    run("tar", "-xJf", shared / "data/kvm-emulated/recordings.tar.xz", "-C", work)
    yield work / "small-ring", ["-k", "256"]
    yield work / "snapshot", ["-S", "-k", "128"]


def check_linux(ptcorr: str, recorder: Path, simulated: Path, work: Path) -> None:
    for number, (source, options) in enumerate(replays(simulated, work)):
        whole, latest = work / f"whole-{number}", work / f"latest-{number}"
        exits, losses = exits_and_losses(ptcorr, source)
        run(recorder, *options, "1000000", whole, replay=source)
        expect(len(exits) > 0 and losses > 0, f"{source} has exits and losses")
        expect(exits_and_losses(ptcorr, whole) == (exits, losses), f"the exits and losses of {source} are kept")
        stamps = tscs_by_perf(ptcorr, whole, work)
        expect(len(stamps) > 0 and set(stamps) <= true_tscs(ptcorr, source, work), f"{source} is in host time")

        now = max(int(tsc, 16) for tsc in re.findall(r" ref: (0x\w+)", run("perf", "report", "-D", "-f", "-i", source)))
        milliseconds = max(1, (now - exits[len(exits) // 2][0]) // TICKS_PER_MS)
        since = now - milliseconds * TICKS_PER_MS
        run(recorder, *options, str(milliseconds), latest, replay=source)
        kept = exits_and_losses(ptcorr, latest)[0]
        expect({exit for exit in exits if exit[0] > since} <= set(kept) < set(exits), "the latest exits are kept")
        psbs = re.findall(r"(0x\w+) +PSBEND", run(ptcorr, "dump", latest))
        cpus = {cpu for _, cpu, _ in exits}
        expect(sum(int(tsc, 16) < since for tsc in psbs) <= len(cpus), "each CPU keeps one older PSB at most")
        print(f"{source.name}: {len(exits)} exits and {losses} losses; {len(kept)} exits in the last {milliseconds} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        checks = {"firmware": check_firmware, "linux": check_linux}
        checks[sys.argv[1]](sys.argv[2], Path(sys.argv[3]), Path(sys.argv[4]), Path(folder))
