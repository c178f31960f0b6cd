"""Run the `karush` command in this process."""

import shlex

from typer.testing import CliRunner

from karush.cli.main import main


def run(command, status=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
