"""Run `verilane ARGS`, and write down where its time went: tracer.py timeline|functions FILE ARGS..."""

import sys
import time

START = time.perf_counter()


def _label(args) -> str:
    """What a supervisor was asked to run is known only to its caller."""
    frame = sys._getframe(2)
    command = frame.f_locals.get("command") or frame.f_back.f_locals.get("command")
    words = [str(word) for word in getattr(command, "argv", args)]
    while len(words) > 2 and words[0].endswith("git") and words[1].startswith("-"):
        del words[1 : 3 if words[1] in ("-c", "-C", "--git-dir", "--work-tree") else 2]
    return " ".join(" ".join(words).split())[:110]


def timeline(out) -> None:
    import subprocess

    children = []

    class Traced(subprocess.Popen):
        def __init__(self, args, *more, **options):
            self.trace = [time.perf_counter(), None, _label(args)]
            children.append(self.trace)
            super().__init__(args, *more, **options)

        def wait(self, timeout=None):
            code = super().wait(timeout)
            self.trace[1] = self.trace[1] or time.perf_counter()
            return code

    subprocess.Popen = Traced
    try:
        _verilane()
    finally:
        end, busy_until, alone = time.perf_counter(), START, 0.0
        print(f"{'start':>7} {'length':>7}  seconds", file=out)
        for began, ended, label in [*children, (end, end, "(the end)")]:
            if (gap := began - busy_until) > 0.005:
                print(f"{busy_until - START:7.3f} {gap:7.3f}  (Verilane alone)", file=out)
            alone, busy_until = alone + max(gap, 0), max(busy_until, ended or began)
            print(f"{began - START:7.3f} {(ended or began) - began:7.3f}  {label}", file=out)
        print(
            f"{len(children)} processes started. Verilane itself: {alone:.3f} s alone,"
            f" {time.process_time():.3f} s of CPU, {len(sys.modules)} modules.",
            file=out,
        )


def functions(out) -> None:
    import cProfile
    import pstats

    profile = cProfile.Profile(time.thread_time)
    try:
        profile.runcall(_verilane)
    finally:
        print("The main thread's CPU, which the profiler inflates:", file=out)
        stats = pstats.Stats(profile, stream=out)
        stats.sort_stats("cumulative").print_stats(r"/verilane/|_find_and_load\)", 40)
        stats.sort_stats("tottime").print_stats(15)


def _verilane() -> None:
    import os
    import runpy

    os._exit = sys.exit  # A quick exit would lose the figures.
    runpy.run_module("verilane", run_name="__main__")


if __name__ == "__main__":
    del sys.path[0]
    _, view, path, *arguments = sys.argv
    sys.argv = ["verilane", *arguments]
    with open(path, "w") as file:
        {"timeline": timeline, "functions": functions}[view](file)
