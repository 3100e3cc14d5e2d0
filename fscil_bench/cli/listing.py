from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..settings import ProtocolSettings
from ..tables import table
from ..terminal import plain
from .flags import flags_for, given, output

if TYPE_CHECKING:
    from ..method import Method
    from ..registry import Registry

plugin_option = click.option("--plugin", type=click.Path(path_type=Path), help="A Python file of your own.")


@click.command("list")
@click.argument(
    "what",
    default="methods",
    type=click.Choice(["methods", "datasets", "backbones", "adaptations", "plugins"]),
)
@plugin_option
def list_(what: str, plugin: Path | None) -> None:
    """List what is installed."""
    from ..assembly import report_failures
    from ..registry import Registry, summary

    registry = Registry(plugin)
    report_failures(registry)
    if what == "plugins":
        output().print(table(["Plugin", "Registers"], _plugins(registry)))
        return
    [entries] = [entries for kind, entries in registry.entries.items() if f"{kind}s" == what]
    rows = [
        [name, entry.plugin, summary(entry.value), *([_declared(entry.value)] if what == "methods" else [])]
        for name in sorted(entries)
        for entry in entries[name]
    ]
    output().print(table(["Name", "Plugin", "Summary", *(["Declares"] if what == "methods" else [])], rows))
    if what == "backbones":
        output().print("Also any pretrained timm model, and scratch:NAME for one with random weights.")


def _plugins(registry: "Registry") -> list[tuple[str, str]]:
    offers: dict[str, list[str]] = {}
    for entries in registry.entries.values():
        for name, claims in entries.items():
            for claim in claims:
                offers.setdefault(claim.plugin, []).append(name)
    failed = [(plugin, f"failed to load: {failure}") for plugin, failure in registry.failures.items()]
    return [(plugin, ", ".join(names)) for plugin, names in offers.items()] + failed


def _declared(kind: "type[Method]") -> str:
    try:
        uses = asdict(kind().uses)
    except Exception:  # It needs options, or has a fault that `run` will show. List it all the same.
        return "?"
    shown = {name.replace("_", " "): value for name, value in uses.items() if value and name != "tokens"}
    return ", ".join(name if value is True else f"{name} {value}" for name, value in shown.items())


@click.command(params=flags_for(ProtocolSettings))
@click.argument("dataset")
@plugin_option
def data(dataset: str, plugin: Path | None, **flags: Any) -> None:
    """Download and verify a data set, and print its sessions."""
    from ..experiment import Experiment, load_dataset
    from ..features.store import check_pictures
    from ..method import Uses
    from ..registry import Registry

    settings = ProtocolSettings.parse(given(flags))
    experiment = Experiment(*load_dataset(dataset, Registry(plugin), settings.data_dir), settings, Uses())
    check_pictures(experiment.data.train.pictures + experiment.data.test.pictures)
    rows, tested = [], 0
    for index, plan in enumerate(experiment.plans):
        tested += len(plan.test)
        rows.append((index, plan.classes.stop, len(plan.train), tested))
    output().print(plain(experiment), f"Fingerprint {experiment.fingerprint}", sep="\n")
    output().print(table(["Session", "Classes", "Train", "Test"], rows, numbers=True))
