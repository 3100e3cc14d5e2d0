import keyword
import re
import shlex
import sys
from contextlib import redirect_stdout
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import click

from ..errors import UserError
from ..files import write_atomically
from ..settings import ModelSettings
from ..terminal import plain
from .flags import MethodCommand, flags_for, given, peek

TEMPLATES = {
    "pyproject.toml": "pyproject.toml",
    "method.py": "${module}.py",
    "test_method.py": "tests/test_${module}.py",
}


@click.command("new-plugin")
@click.argument("name")
def new_plugin(name: str) -> None:
    """Write an installable package, in the folder NAME, with a working method called NAME."""
    from ..registry import Registry

    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*", name):
        raise UserError(
            f"'{name}' cannot be a package's name. Use letters, digits and hyphens, as in my-method."
        )
    if Path(name).exists():
        raise UserError(f"'{name}' exists already. Choose another name or folder.")
    words = re.split("[-_]", name.lower())
    module, title = "_".join(["fscil", *words]), "".join(map(str.capitalize, words))
    registry = Registry()
    plugins = {
        claim.plugin for kind in registry.entries.values() for claims in kind.values() for claim in claims
    }
    if name in registry.entries["method"] or module in plugins:
        raise UserError(f"An installed plugin uses the name '{name}'. Choose another.")
    taken = keyword.iskeyword(title) or title in ("Field", "Images", "Method", "Options", "Session", "Tensor")
    values = {"name": name, "module": module, "title": title + "Method" * taken}
    for source, target in TEMPLATES.items():
        text = (files(__package__) / "template" / f"{source}.txt").read_text(encoding="utf-8")
        write_atomically(
            Path(name, Template(target).substitute(values)), Template(text).substitute(values).encode()
        )
    click.echo(
        f"Wrote {name}/{module}.py and its package. Next:\n"
        f"  {shlex.quote(sys.executable)} -m pip install -e ./{name}\n"
        f"  fscil-bench check {name}\n"
        f"  fscil-bench run --method {name} --dataset digits --backbone toy"
    )


class _CheckCommand(MethodCommand):
    def chosen(self, args: list[str]) -> dict[str, Any]:
        first = args[0] if args and not args[0].startswith("-") else None
        return peek(args) | {"method": first}


@click.command(cls=_CheckCommand, params=[f for f in flags_for(ModelSettings) if f.name != "cache_dir"])
@click.argument("method")
def check(method: str, **flags: Any) -> None:
    """Look for the faults that spoil FSCIL results. METHOD's own flags go after its name."""
    from ..checks import findings

    stdout, failed = sys.stdout, 0
    with redirect_stdout(sys.stderr):
        for name, fault in findings(method, **given(flags)):
            click.echo(plain(f"FAIL  {name}: {fault}" if fault else f"ok    {name}"), stdout)
            failed += bool(fault)
    if failed:
        raise UserError(f"'{method}' failed {failed} of the checks.")
