"""spur plugin new and list."""

import keyword
import re
import sys
from importlib.metadata import distributions
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

import click

from spur.conf.load import read_config
from spur.host.plugins import picked_plugins
from spur.tool.installed import all_installed
from spur.tool.output import Unusable, print_json, print_table

_SETTINGS = {
    "switch": "SwitchType=switch/$name",
    "job_submit": "JobSubmitPlugins=$name",
    "select": "SelectType=select/$name",
    "gres": "SpurPlugins=gres/$name",
}


def new_plugin(folder: Path, kind: str) -> None:
    name = folder.name
    if not re.fullmatch(r"[a-z]([a-z0-9_-]{0,62}[a-z0-9])?", name):
        raise Unusable("a name is lower-case letters, digits, - and _, starting with a letter")
    package = name.replace("-", "_")
    if keyword.iskeyword(package) or package in (*sys.stdlib_module_names, "spur", "tests"):
        raise Unusable(f"{package} is taken by Python or by Spur: pick another name")
    if any(
        each.name == f"{kind}/{name}" and each.package == "spur-wlm" for each in all_installed()
    ):
        raise Unusable(f"Spur has its own {kind}/{name}: pick another name")
    if folder.exists():
        raise Unusable(f"{folder} exists")
    if any(distributions(name=name)) or find_spec(package):
        raise Unusable(f"{name} is the name of an installed package or module: pick another")
    setting = Template(_SETTINGS[kind]).substitute(name=name)
    title = "".join(word.title() for word in package.split("_")) + "Plugin"
    words = {"name": name, "package": package, "kind": kind, "title": title, "setting": setting}
    layout = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        f"src/{package}/__init__.py": f"{kind}.py",
        f"tests/test_{package}.py": f"test_{kind}.py",
    }
    for place, template in layout.items():
        text = files("spur.tool").joinpath(f"templates/{template}.template").read_text()
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / place).write_text(Template(text).substitute(words))
    (folder / f"src/{package}/py.typed").touch()
    click.echo(
        f"Wrote the plugin {kind}/{name}. Its code is in {folder}/src/{package}/__init__.py.\n"
    )
    click.echo(f"  pip install --editable '{folder.absolute()}[test]'\n  pytest {folder}\n")
    click.echo(f"To use it, put {setting} in slurm.conf.")


def list_plugins(config_file: Path, *, as_json: bool) -> None:
    in_use = picked_plugins(read_config(config_file).config) if config_file.exists() else None
    plugins = [(each, None if in_use is None else each.name in in_use) for each in all_installed()]
    if as_json:
        keys = ("name", "package", "version", "hooks")
        print_json(
            [{key: getattr(p, key) for key in keys} | {"in_use": used} for p, used in plugins]
        )
        return
    shown = {None: "-", True: "yes", False: "no"}
    rows = [(p.name, p.package, p.version, shown[used], " ".join(p.hooks)) for p, used in plugins]
    print_table(("NAME", "PACKAGE", "VERSION", "IN USE", "HOOKS"), rows)
    if in_use is None:
        click.echo(f"There is no {config_file}, so it is unknown which are in use.")
    for name in sorted(set(in_use or ()) - {each.name for each, _ in plugins}):
        click.echo(f"{config_file} names {name}, which is not installed.")
