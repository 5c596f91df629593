"""The reference page of the settings: `python -m rnnframe.inspection.settings_page > docs/settings.md`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rnnframe.engine.checkpoints.cleanup import Cleanup
from rnnframe.engine.checkpoints.weights import Preload
from rnnframe.engine.config.pretrain import Pretraining
from rnnframe.engine.config.returnn_settings import ALL_TASKS, IGNORED_BY_REASON, REFUSED_SETTINGS
from rnnframe.engine.config.settings import GROUPS
from rnnframe.engine.training.moving_average import EmaOptions
from rnnframe.engine.training.optimizers import SGD, Adam
from rnnframe.options import REQUIRED, Configurable, describe_type

INTRODUCTION = """\
# Settings

<!-- Generated: python -m rnnframe.inspection.settings_page > docs/settings.md -->

A setting is a top-level variable of the config file. `++name value` on the command line replaces it, also while the
file runs; `++name config:EXPRESSION` is evaluated among the file's variables afterwards. `None` gives the default.
Other variables are the config's own, but an unused one that nearly spells a setting gets a warning.
[Training](training.md) shows the settings at work."""
REFUSALS = """\
A setting is refused by the tasks whose result it would change, and by `check`; the other tasks warn. The same holds in
a stage's `#config`. `Model` and the export refuse those of a search, and `Model` any that it is given as a keyword."""
REFUSAL_HEADER = ("Name", "Tasks", "Why, or what to do")
NESTED: dict[str, type[Configurable]] = {
    "Keys of `pretrain`": Pretraining,
    "Keys of an entry of `preload_from_files`": Preload,
    "Keys of `cleanup_old_models`": Cleanup,
    "Keys of `optimizer` for every class": EmaOptions,
    "Keys of `optimizer` for `adam`, `nadam` and `adamw`": Adam,
    "Keys of `optimizer` for `sgd`": SGD,
}


def settings_page() -> str:
    sections = [(title, _options(group)) for title, group in (GROUPS | NESTED).items()]
    ignored = [(", ".join(f"`{name}`" for name in names), reason) for reason, names in IGNORED_BY_REASON.items()]
    refused = [
        (f"`{name}`", "all" if tasks == ALL_TASKS else ", ".join(tasks), f"{advice[0].upper()}{advice[1:]}.")
        for name, (advice, tasks, *_) in REFUSED_SETTINGS.items()
    ]
    sections.append(("Accepted and ignored", table(("Names", "Why"), ignored)))
    sections.append(("Refused when switched on", f"{REFUSALS}\n\n{table(REFUSAL_HEADER, refused)}"))
    return "\n\n".join([INTRODUCTION, *(f"## {title}\n\n{table}" for title, table in sections)]) + "\n"


def _options(group: type[Configurable]) -> str:
    return table(("Name", "Type", "Default", "Meaning"), list(_rows(group)))


def _rows(group: type[Configurable]) -> Iterator[tuple[str, ...]]:
    for declared in group.options().values():
        names = ", ".join(f"`{name}`" for name in (declared.name, *declared.aliases))
        default = "required" if declared.default is REQUIRED else f"`{declared.default!r}`"
        yield names, describe_type(declared.type), default, declared.help


def table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


if __name__ == "__main__":
    print(settings_page(), end="")
