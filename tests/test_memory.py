"""A real process keeps to `--memory`, as the operating system counts it."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import COMMAND, write_jsonl

# A child's peak starts at its parent's size, so a small process in between starts the command.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(*arguments):
    """The command's lines of output, and its peak resident memory in megabytes."""
    command = [sys.executable, "-c", MEASURE, *COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    *lines, kilobytes = done.stdout.splitlines()
    return lines, int(kilobytes) / 1024


def write_corpus(path, seed, count):
    """Texts of 200 words. A tenth are their label's, and the rest are any of half a million."""
    rng, words = np.random.default_rng(seed), np.array([f"w{n}" for n in range(500_000)], object)
    labels = rng.integers(10, size=count)
    numbers = rng.integers(len(words), size=(count, 200))
    numbers[:, :20] = labels[:, None] * 100 + rng.integers(100, size=(count, 20))
    names = [f"label{label}" for label in labels]
    write_jsonl(path, map(" ".join, words[numbers]), names)
    return names


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count resident memory otherwise")
def test_indexing_and_classifying_keep_to_the_smallest_budget(tmp_path):
    train, test = tmp_path / "train.jsonl", tmp_path / "test.jsonl"
    write_corpus(train, 1, 40_000)
    truth = write_corpus(test, 2, 1_000)

    def peaks(memory):
        options = "--db", tmp_path / f"{memory}.db", "--memory", memory, "--threads", 2
        _, indexing = run("index", train, *options)
        answers, classifying = run("classify", test, "--json", *options)
        assert [json.loads(line)["label"] for line in answers] == truth
        return indexing, classifying

    # With room to spare, both steps take more. This run also compiles the kernels, if need be.
    assert min(peaks("8GB")) > 256
    assert max(peaks("256MB")) <= 256
