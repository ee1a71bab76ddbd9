"""Checks what tests/vm/init recorded. usage: check.py PTCORR FOLDER"""

import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

PTCORR, OUT = sys.argv[1], Path(sys.argv[2])
# As in guest.c and init.
VCPUS, FIRST_OFFSET, ROUNDS = 2, 0xFFFFFF0012340000, 300


def expect(holds: bool, claim: str, evidence: object) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}\n{evidence}")
    print(f"ok: {claim}")


def output(*command: str | Path) -> str:
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"FAILED: {command}\n{done.stderr}")
    return done.stdout


def check_run(name: str, status: int, *phrases: str) -> None:
    log, ended = (OUT / f"{name}.log").read_text(), int((OUT / f"{name}.status").read_text())
    expect(ended == status and all(it in log for it in phrases), f"{name}: status {status}, {phrases}", log)


def check_saved(folder: Path, name: str) -> Any:
    vms = json.loads((folder / "vms.json").read_text())["vms"]
    found = [(vm["name"], [(vcpu["id"], vcpu["clocks"]) for vcpu in vm["vcpus"]]) for vm in vms]
    clocks = [(n, [{"offset": hex(FIRST_OFFSET + n), "multiplier": hex(1 << 48)}]) for n in range(VCPUS)]
    expect(found == [(name, clocks)], f"{folder.name}: the VM's name and clocks are saved", vms)
    return vms[0]


def check_recording(folder: Path, name: str) -> Counter[str]:
    """Gives the count of each exit reason."""
    vm = check_saved(folder, name)
    script = output("perf", "script", "--force", "-i", folder, "-F", "tid,event,trace")
    exits = re.findall(r"(\d+) +kvm:kvm_exit:.* reason (\S+)", script)
    threads = {vcpu["tid"] for vcpu in vm["vcpus"]}
    expect({int(tid) for tid, _ in exits} == threads, f"{folder.name}: perf finds the saved threads", threads)
    reasons = Counter(reason for _, reason in exits)
    check_stats(folder, vm, reasons)
    return reasons


def check_stats(folder: Path, saved: Any, reasons: Counter[str]) -> None:
    vms = json.loads(output(PTCORR, "stats", folder, "--json"))["vms"]
    found = [(vm["pid"], vm["name"], {it["name"]: it["exits"] for it in vm["reasons"]}) for vm in vms]
    expected = [(saved["pid"], saved["name"], dict(reasons))]
    expect(found == expected, f"{folder.name}: stats has the VM's name, and perf's counts", (found, expected))
    text = output(PTCORR, "stats", folder)
    expect("port 0x3f8 write" in text, f"{folder.name}: stats names the port", text)


def main() -> None:
    check_run("unmounted", 1, "mount -t tracefs", "nothing was recorded")
    check_run("unloaded", 1, "modprobe kvm_amd", "nothing was recorded")
    check_run("unprivileged", 1, "perf_event_paranoid", "sudo")
    check_run("whole", 0, "no Intel PT, so tracepoints alone are recorded", "VM web")
    check_run("again", 1, "--overwrite")
    reasons = check_recording(OUT / "whole", "web")
    # The last round ends at its write.
    is_true = (reasons["io"], reasons["cpuid"]) == (VCPUS * ROUNDS, VCPUS * (ROUNDS - 1))
    expect(is_true, "whole: every exit that the guest caused is there", reasons)
    for signal in "INT", "HUP":
        check_run(signal, 0, f"wrote {signal}")
        reasons = check_recording(OUT / signal, "db")
        expect(reasons["io"] > 0, f"{signal}: the exits before the signal are kept", reasons)
    expect((OUT / "whole.old").read_text() == "precious\n", "perf deleted no .old file", OUT)
    left = list(OUT.glob(".*"))
    expect(not left, "nothing unfinished is left", left)


main()
