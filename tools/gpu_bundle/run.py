#!/usr/bin/env python3
"""Runs Tensorhold's GPU tests and benchmark. Start it with a Python 3.12 that has NumPy and PyTorch.

It ends with what passed, what was skipped and why, and what failed, and then exits with 1 if anything did.
"""

import argparse
import fnmatch
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

BUNDLE = Path(__file__).resolve().parent
SUITE = BUNDLE / "bin" / "device_test"
SECONDS_PER_TEST = 90
MAY_BE_SKIPPED = "two GPUs"

# A tool may run one kernel at a time, and a test that holds a stream at a gate would then wait for itself.
# These hold none, and between them launch every kernel and make every kind of copy.
GATELESS_TESTS = (
    "*MatchTheHost",
    "*MatchesTheHost",
    "*AgreesWithTheHost",
    "*OnTheHost",
    "ARoundOnAGpuTakesTheMean",
    "AHostOperandIsUploadedOnce",
    "APullNeverSeesHalfOfAnUpdateInPlace",
    "CopiesBetweenGpusCastAndStride",
    "DownloadsNeverSeeHalfOfAStep",
    "EachChunkOfADownloadIsThereWhenItsFutureCompletes",
    "LargeTensorsGoThereAndBack",
    "UploadHonoursStridesAndLeavesTheGaps",
)

# The product checks every CUDA call itself.
MEMCHECK = (
    "--tool=memcheck",
    "--track-stream-ordered-races=all",
    "--report-api-errors=no",
    "--error-exitcode=1",
)


@dataclass(frozen=True)
class Result:
    name: str
    verdict: Literal["passed", "skipped", "FAILED"]
    reason: str = ""


class Runner:
    """Runs programs until one deadline, in the folder `scratch`. What they print goes to one log in `out`."""

    def __init__(self, out: Path, scratch: Path, seconds: float) -> None:
        self.out = out
        self.log = out / "log.txt"
        self.log.write_text("")
        self._scratch = scratch
        self._deadline = time.monotonic() + seconds

    def run(self, name: str, *command: str | Path, seconds: float = float("inf")) -> tuple[str, str]:
        """Gives what went wrong, if anything, and what it printed."""
        seconds = min(seconds, self._deadline - time.monotonic())
        if seconds <= 0:
            return "no time was left to start it", ""
        with tempfile.TemporaryFile("w+", errors="replace") as printed:
            process = subprocess.Popen(
                command, stdout=printed, stderr=printed, cwd=self._scratch, start_new_session=True
            )
            try:
                status = process.wait(seconds)
                trouble = f"ended with status {status}; see the log" if status else ""
            except subprocess.TimeoutExpired:
                trouble = "ran out of time; see the log"
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            printed.seek(0)
            text = printed.read()
        with self.log.open("a") as file:
            file.write(f"\n== {name}\n{text}")
        return trouble, text

    def tests(
        self, name: str, *command: str | Path, flag: str, seconds: float = float("inf")
    ) -> list[Result]:
        """For a program that writes a JUnit report to the path after `flag`."""
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder) / "report.xml"
            trouble, _ = self.run(name, *command, f"{flag}{report}", seconds=seconds)
            results = results_in(report)
        if trouble and all(result.verdict != "FAILED" for result in results):
            results.append(Result(name, "FAILED", trouble))
        return results or [Result(name, "FAILED", "it ran no test")]


def results_in(report: Path) -> list[Result]:
    try:
        cases = ElementTree.parse(report).iter("testcase")
    except (OSError, ElementTree.ParseError):
        return []
    results = []
    for case in cases:
        name = f"{case.get('classname')}.{case.get('name')}"
        skipped = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            results.append(Result(name, "FAILED", "see the log"))
        elif skipped is not None:
            # The reason is the last line of the message, or of the text if pytest skipped a whole module.
            reason = (
                skipped.text if skipped.get("message") == "collection skipped" else skipped.get("message")
            )
            results.append(Result(name, "skipped", (reason or "no reason given").strip().splitlines()[-1]))
        else:
            results.append(Result(name, "passed"))
    return results


def probe_gpu() -> dict[str, str]:
    """Has "device" with the card's name, or "skipped" with the reason, or "error"."""
    probe = subprocess.run([BUNDLE / "bin" / "gpu_bench", "1"], capture_output=True, text=True, timeout=60)
    return json.loads(probe.stdout) if probe.returncode == 0 else {"error": probe.stderr.strip()}


def gpu_tests() -> list[str]:
    listed = subprocess.check_output([SUITE, "--gtest_list_tests", "--gtest_filter=Cuda/*"], text=True)
    suites = re.findall(r"^(Cuda/\S+)\n((?:  .*\n)+)", listed, re.MULTILINE)
    return [suite + line.split()[0] for suite, lines in suites for line in lines.splitlines()]


def gtest(runner: Runner, name: str, *command: str | Path, seconds: float = float("inf")) -> list[Result]:
    return runner.tests(name, *command, flag="--gtest_output=xml:", seconds=seconds)


def double(runner: Runner) -> list[Result]:
    """the C++ suite against the test double, which needs no GPU"""
    return gtest(runner, "double", SUITE, "--gtest_filter=Double/*")


def cuda(runner: Runner) -> list[Result]:
    """the C++ suite on the GPU"""

    # A process each: a fault ruins its GPU, and all tests' streams would outnumber the hardware's queues.
    def alone(test: str) -> list[Result]:
        return gtest(runner, f"cuda {test}", SUITE, f"--gtest_filter={test}", seconds=SECONDS_PER_TEST)

    with ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0)))) as pool:
        results = [result for some in pool.map(alone, gpu_tests()) for result in some]
    return results or [Result("cuda", "FAILED", "the suite lists no test for a GPU")]


def python(runner: Runner) -> list[Result]:
    """the Python tests, against the double and on the GPU"""
    pytest = (sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider")
    tests = BUNDLE / "tests" / "device"
    # pytest's timeout cannot end a wait inside the driver, which would leave the later parts no time.
    return runner.tests(
        "python", *pytest, f"--timeout={SECONDS_PER_TEST}", tests, flag="--junit-xml=", seconds=240
    )


def bench(runner: Runner) -> list[Result]:
    """the Adam kernel and pulls to the GPU; a missed target is shown, and is no failure"""
    report = runner.out / "bench.json"
    command = (
        sys.executable,
        BUNDLE / "tests" / "bench" / "run.py",
        "--json",
        report,
        "gpu_adam",
        "gpu_pull",
    )
    trouble, printed = runner.run("bench", *command)
    print(printed)
    if trouble:
        return [Result("bench", "FAILED", trouble)]
    found = json.loads(report.read_text())
    results = [Result(row, "skipped", reason) for row, reason in found["skipped"].items()]
    for row, figures in found["rows"].items():
        results.append(Result(row, "passed"))
        results += [Result(f["name"], "skipped", f["why_unmeasured"]) for f in figures if not f["samples"]]
    return results


def sanitizer(runner: Runner) -> list[Result]:
    """compute-sanitizer's memcheck, over the C++ tests that hold no stream back"""
    tests = gpu_tests()
    patterns = [f"Cuda/*.{name}/*" for name in GATELESS_TESTS]
    if stale := [pattern for pattern in patterns if not fnmatch.filter(tests, pattern)]:
        return [Result(pattern, "FAILED", "no test has such a name") for pattern in stale]
    if no_gpu := probe_gpu().get("skipped"):
        return [Result("memcheck", "skipped", f"needs a GPU: {no_gpu}")]
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    tool = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit / "bin")
    if tool is None:
        return [Result("memcheck", "skipped", f"compute-sanitizer is neither on PATH nor in {toolkit}/bin")]
    results = gtest(runner, "sanitizer", tool, *MEMCHECK, SUITE, f"--gtest_filter={':'.join(patterns)}")
    if "Device not supported" in runner.log.read_text():
        return [Result("memcheck", "skipped", "compute-sanitizer says 'Device not supported'")]
    return results


PARTS = {part.__name__: part for part in (double, cuda, python, bench, sanitizer)}


def prepare_environment() -> None:
    os.environ.update(
        TENSORHOLD_BUILD_DIR=str(BUNDLE),
        PYTHONPATH=os.pathsep.join(
            filter(None, [str(BUNDLE / "python"), str(BUNDLE / "site"), os.environ.get("PYTHONPATH")])
        ),
        PYTHONDONTWRITEBYTECODE="1",
        PYTHONUNBUFFERED="1",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",  # the machine's plugins may not suit our pytest
        PYTEST_PLUGINS="pytest_timeout",
    )
    if missing_libraries():
        print("This machine's C++ runtime will not do, so the bundle's is used.")
        folders = [str(BUNDLE / "lib" / "fallback"), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    if missing := missing_libraries():
        sys.exit(
            "The bundle needs a glibc as new as that of the machine that made it:\n" + "\n".join(missing)
        )


def missing_libraries() -> list[str]:
    binaries = [*(BUNDLE / "bin").iterdir(), *(BUNDLE / "python").rglob("*.so")]
    listed = subprocess.run(["ldd", *binaries], capture_output=True, text=True)
    return [line for line in (listed.stdout + listed.stderr).splitlines() if "not found" in line]


def without_skips(result: Result) -> Result:
    if result.verdict != "skipped" or MAY_BE_SKIPPED in result.reason:
        return result
    return Result(result.name, "FAILED", f"skipped despite --require-gpu: {result.reason}")


def summarize(part: str, results: list[Result], seconds: float) -> str:
    verdicts = [result.verdict for result in results]
    counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("passed", "skipped", "FAILED"))
    groups = defaultdict(list)
    for result in results:
        if result.verdict != "passed":
            groups[result.verdict, result.reason].append(result.name)
    lines = [f"{part}: {counts} ({seconds:.0f} s)"]
    for (verdict, reason), names in groups.items():
        more = f" and {len(names) - 3} more, named in summary.txt" if names[3:] else ""
        lines += [f"  {verdict}: {reason}", f"    {', '.join(names[:3])}{more}"]
    return "\n".join(lines)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:<11}{part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all")
    parser.add_argument(
        "--require-gpu", action="store_true", help="fail if anything is skipped that one GPU could have run"
    )
    out = os.environ.get("OUT") or "gpu-results"
    parser.add_argument("--out", type=Path, default=out, metavar="DIR", help="default: $OUT, or gpu-results")
    parser.add_argument(
        "--seconds", type=int, default=560, help="for all parts together; default: %(default)s"
    )
    args = parser.parse_args()
    for name in args.parts:
        if name not in PARTS:
            parser.error(f"there is no part '{name}'; choose from {', '.join(PARTS)}")
    args.parts = list(dict.fromkeys(args.parts or PARTS))
    if {"python", "bench"} & set(args.parts) and sys.version_info[:2] != (3, 12):
        parser.error(f"the parts python and bench need Python 3.12, which {sys.executable} is not")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder {args.out} for the results: {error.strerror}")
    return args


def main(scratch: Path) -> int:
    args = parse_arguments()
    runner = Runner(args.out.resolve(), scratch, args.seconds)
    prepare_environment()
    gpu = probe_gpu()
    summary = [f"GPU: {gpu.get('device') or 'none: ' + gpu.get('skipped', gpu.get('error', ''))}"]
    failed = "error" in gpu or (args.require_gpu and "device" not in gpu)
    print(summary[0], flush=True)

    every_result = []
    for part in args.parts:
        print(f"\n== {part}: {PARTS[part].__doc__}", flush=True)
        start = time.monotonic()
        results = PARTS[part](runner)
        if args.require_gpu:
            results = list(map(without_skips, results))
        failed |= any(result.verdict == "FAILED" for result in results)
        summary.append(summarize(part, results, time.monotonic() - start))
        print(summary[-1], flush=True)
        every_result += [f"{part}\t{r.verdict}\t{r.name}\t{r.reason}" for r in results]
        (runner.out / "summary.txt").write_text("\n".join([*summary, "", *every_result, ""]))

    print("\n== summary", *summary, f"{'FAILED' if failed else 'Nothing failed'}; see {runner.out}", sep="\n")
    return int(failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
