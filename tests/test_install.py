"""What a wheel holds. `scripts/test-install` goes on to install and run one."""

import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_a_wheel_built_from_the_source_distribution_is_complete(tmp_path):
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(command, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert "eventd/py.typed" in wheel.namelist()
        console = [*ROOT.glob("eventd/api/console/static/*"), *ROOT.glob("eventd/**/*.html")]
        assert len(console) > 20
        assert {str(path.relative_to(ROOT)) for path in console} <= set(wheel.namelist())
        for name in ("eventd.toml", "eventd.service", "eventd.socket"):
            shipped = wheel.read(f"eventd/cli/templates/{name}")
            assert shipped == (ROOT / "config" / name).read_bytes()
