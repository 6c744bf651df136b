import subprocess
import sys

import pytest

from lite_agent.cli import main
from lite_agent.codemode.config import load_config


@pytest.mark.slow
def test_the_project_runs_with_no_key():
    assert main(["init", "my shop"]) == 0
    ran = subprocess.run([sys.executable, "my shop/main.py"], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("Ordered milk.\nOrdered honey.\nDone.\n", "")


def test_nothing_is_overwritten(project, capsys):
    (project / "main.py").write_text("mine")
    (project / "inventory.py").symlink_to("elsewhere")
    assert main(["init"]) == 0
    assert "Kept your main.py" in capsys.readouterr().out
    assert (project / "main.py").read_text() == "mine" and not (project / "elsewhere").exists()
    assert list(load_config().models) == ["fast", "balanced", "capable", "vision"]


def test_a_file_in_the_folders_place_is_named(capsys):
    assert main(["init", "my_tools.py"]) == 2
    assert "my_tools.py" in capsys.readouterr().err
