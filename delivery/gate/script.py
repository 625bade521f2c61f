"""The gate's one Lua script, put together from the files in lua/.

Each file but the first and the last is a module: it adds functions to the table of its own name,
and its locals are its own, as are its numbers in tuning.py. .luacheckrc holds the files to that.
"""

from collections.abc import Mapping
from hashlib import sha1
from importlib.resources import files

from delivery.gate import tuning
from delivery.gate.state import LEARNER, MOST_BUDGETS, RECORD_LIFE_MS, RECORD_VERSION_LENGTH
from delivery.gate.terms import RAMPING_UP
from delivery.learning import tuning as learning

# What Python and Lua must agree on.
CONSTANTS = {
    "LEARNER": LEARNER,
    "RECORD_LIFE": RECORD_LIFE_MS,
    "RECORD_VERSION_LENGTH": RECORD_VERSION_LENGTH,
    "MOST_BUDGETS": MOST_BUDGETS,
    "RAMPING_UP": RAMPING_UP,
    "SUMMARISE_AT": learning.SUMMARISE_AT,
    "EXPECTED_OVERRUN": learning.EXPECTED_OVERRUN,
    "OVERHEAD": learning.OVERHEAD,
    "USUAL_FILL_TIME": learning.USUAL_FILL_TIME,
    "PROBE_BACKOFF": learning.PROBE_BACKOFF,
    "PROBES_APART": learning.PROBES_APART,
}


def _locals(values: Mapping[str, object]) -> str:
    return "".join(f"local {name} = {values[name]!r}\n" for name in values if name.isupper())


def _numbers(module: str) -> str:
    group = getattr(tuning, module.title().replace("_", ""), None)
    return _locals(vars(group)) if group else ""


def _assemble() -> str:
    folder = files(__package__) / "lua"
    names = sorted(f.name.removesuffix(".lua") for f in folder.iterdir() if f.name.endswith(".lua"))
    texts = {name: (folder / f"{name}.lua").read_text() for name in names}
    prelude, main = texts.pop("prelude"), texts.pop("main")
    tables = [f"local {name} = {{}}" for name in texts]
    modules = [f"do\n{_numbers(name)}{text}end" for name, text in texts.items()]
    return "\n".join([_locals(CONSTANTS), prelude, *tables, *modules, main])


SCRIPT = _assemble()
SCRIPT_SHA = sha1(SCRIPT.encode(), usedforsecurity=False).hexdigest()
