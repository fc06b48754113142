"""Runs the `reloc` command in the test process."""

import json

from reloc_cli.cli import main


def run_cli(capsys, *arguments):
    status = main(list(map(str, arguments)))
    return status, *capsys.readouterr()


def parse_json_rows(output):
    return [json.loads(line) for line in output.splitlines()]
