"""Running the command line in this process, on files made for it."""

import contextlib
import io
import json

from lead_jax.cli.main import invoke

SYNONYMS = """person, man, woman, baby, passenger, adult
dog, puppy
hot dog
bear
teddy bear
bus
train
airplane, jet
skis, ski
knife
wine glass
tie, bow
toilet
chair, seat
dining table,  Table
bowl, plate
"""


def lead_jax_command(*arguments, status=0):
    """What it prints: its results, or after a mistake, its message."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        found = invoke([*map(str, arguments)])
    assert found == status, err.getvalue()
    return err.getvalue() if status == 2 else out.getvalue()


def as_json(*arguments):
    return json.loads(lead_jax_command(*arguments, "--json"))


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
