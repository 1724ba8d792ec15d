"""A user's Python, which knows nothing of the checkout."""

import sys

from support.programs import run


class Environment:
    def __init__(self, folder, python=sys.executable):
        self.folder = folder
        assert run(python, "-m", "venv", folder / "venv", timeout=300).returncode == 0

    def shell(self, commands, **variables):
        """What the commands printed. They must succeed."""
        script = f"unset PYTHONPATH; source venv/bin/activate\n{commands}"
        result = run("bash", "-ec", script, cwd=self.folder, variables=variables, timeout=None)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout
