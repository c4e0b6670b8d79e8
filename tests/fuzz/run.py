"""Coverage-guided fuzzing: python -m tests.fuzz.run [SECONDS for each target] [TARGET...]

A finding is saved in results/fuzz. Once it is mended, its bytes go into test_findings.py.
"""

import logging
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["zerortt"]):
    from tests.fuzz.parsers import PARSERS
    from tests.fuzz.readers import READERS
    from zerortt.errors import InputError
    from zerortt.wire.buffer import WireError

TARGETS = PARSERS | READERS


def fuzz(name, seconds):
    (parse, sound), folder = TARGETS[name], Path("results/fuzz", name)
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    (corpus / "sound").write_bytes(sound)
    logging.disable()

    def one(data):
        with suppress(WireError if name in PARSERS else InputError):
            parse(data)

    flags = [f"-max_total_time={seconds}", "-timeout=10", "-max_len=4096", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], one)
    atheris.Fuzz()


def main(seconds="20", *names):
    """libFuzzer ends its process, so each target gets one."""
    findings = 0
    for name in names or TARGETS:
        child = [sys.executable, "-c", f"from tests.fuzz.run import fuzz; fuzz({name!r}, {int(seconds)})"]
        done = subprocess.run(child, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        lines = [line for line in done.stdout.splitlines() if not line.startswith(("#", "INFO", '"'))]
        print(f"{name}:", *lines[-20 if done.returncode else -1 :], sep="\n  " if done.returncode else " ", flush=True)
        findings += bool(done.returncode)
    return findings


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
