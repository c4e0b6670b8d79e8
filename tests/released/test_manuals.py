"""What the manual of each release shows still works. `manual.md` has its examples, and the names in its prose."""

import re
from pathlib import Path

import pytest

from tests.support.manual import check_command_line, check_mention, command_lines, mentions, open_workspace, runnable

MANUALS = sorted(Path(__file__).parent.glob("format-*/*/manual.md"))
each_manual = pytest.mark.parametrize("manual", MANUALS, ids=lambda path: path.parent.name)
# These take minutes and read no file of the user's. They are parsed here, and run from today's manual.
LONG = re.compile("zerortt (testbed|browsers)")


@each_manual
def test_its_commands_parse_and_its_options_and_functions_exist(manual):
    lines, named = command_lines(manual.read_text()), mentions(manual.read_text())
    assert lines
    assert named
    for line in lines:
        check_command_line(line)
    for mention in named:
        check_mention(mention)


@pytest.mark.slow
@pytest.mark.timeout(900)
@each_manual
def test_its_commands_and_programs_run_with_its_own_campaign_files(lab, tmp_path, manual):
    with open_workspace(tmp_path, lab, manual.with_name("configs")) as workspace:
        for page in re.split(r"^## ", manual.read_text(), flags=re.M):
            blocks = [
                (language, [step for step in steps if not LONG.match(step)]) for language, steps in runnable(page)
            ]
            if blocks:
                workspace.run(blocks)
