import json
import os
import subprocess
import sys
from pathlib import Path


def digests(folder, *, jobs, threads, hash_seed):
    counts = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    printed = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("repeatable.py"), str(jobs), str(threads)],
        env=os.environ | counts | {"PYTHONHASHSEED": str(hash_seed)},
        cwd=folder,
    )
    return json.loads(printed)


def test_a_seed_gives_the_same_bits_whatever_the_jobs_the_threads_and_the_hash_seed(tmp_path):
    alone = digests(tmp_path, jobs=1, threads=1, hash_seed=1)
    assert digests(tmp_path, jobs=2, threads=3, hash_seed=2) == alone
    assert len(set(alone.values())) == 9
