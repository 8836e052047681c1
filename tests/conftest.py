import shlex

import pytest

from mbctl.cli.main import main


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run `mbctl ...` in a scratch folder. Returns the exit status, standard output and error."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, *capsys.readouterr()

    return run
