import json

from click.testing import CliRunner

from xla_py.cli import main

TEXT = """\
x = f32[300,200] parameter(0)
w = f32[200,64] parameter(1)
y = f32[300,64] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
z = f32[300,64] tanh(y), metadata={source_file="[bold]model.py" source_line=12}
"""


def test_a_kernel_has_its_bytes_flops_and_source_line(tmp_path):
    (tmp_path / "m.hlo").write_text(TEXT)
    command = ["profile", str(tmp_path / "m.hlo"), "-o", str(tmp_path / "trace.json")]
    (kernel,) = json.loads(CliRunner().invoke(main, [*command, "--json"]).output)["kernels"]
    assert kernel["bytes"] == 4 * (300 * 200 + 200 * 64 + 300 * 64)
    assert kernel["flops"] == 2 * 300 * 200 * 64 + 300 * 64
    assert (kernel["source"], kernel["launches"]) == ("[bold]model.py:12", 1)
    assert 1e-6 < kernel["estimated_seconds"] < 1e-3  # From the shapes, not from a clock.
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"z"} < {event["name"] for event in events}
    assert "[bold]model.py:12" in CliRunner().invoke(main, command).output
