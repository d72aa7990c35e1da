"""The choice between one thread and the pool, on imagined times."""

import subprocess
from pathlib import Path


def test_each_program_takes_little_more_than_its_best_time(tmp_path):
    source, program = Path(__file__).with_name("teamwork.cc"), tmp_path / "teamwork"
    command = ["c++", "-std=c++17", "-O1", "-I", source.parents[2] / "csrc", source, "-o", program]
    subprocess.run(command, check=True)
    lines = subprocess.check_output([program], text=True).splitlines()
    ratios = {name: float(ratio) for name, ratio in map(str.split, lines)}
    assert len(ratios) == 5 and ratios["long"] == 1
    assert max(ratios["team"], ratios["alone"]) < 1.01
    assert max(ratios["moved"], ratios["uneven"]) < 1.2
