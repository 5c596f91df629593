"""The command line: `rnnframe CONFIG [++key value ...]` and `rnnframe COMMAND ...`."""

from __future__ import annotations

import argparse
import contextlib
import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence

from rnnframe.cli.commands import COMMANDS, JOB_SCRIPTS
from rnnframe.cli.standard_output import OutputFailed, watched_output
from rnnframe.engine.devices.startup import prepare_process
from rnnframe.errors import ConfigError, UserError, nearest, unknown
from rnnframe.storage.guard import guarded
from rnnframe.version import __version__

USAGE = """\
rnnframe CONFIG [++key value ...]
       rnnframe COMMAND [--help] ..."""
DESCRIPTION = """\
Runs the task of CONFIG, a Python file. `++key value` replaces one of its variables.

tasks (++task NAME):
  train     train, or go on where the last run stopped (the default)
  eval      score a checkpoint on the dev and eval data
  search    decode ++search_data into ++search_output_file; `++search_data -` reads standard input
  score     write the log-probability of each target in ++search_data
  forward   write a layer's output for ++forward_data to the HDF file ++output_file
  check     try one training step and one search on made-up inputs, and write nothing
  compute_priors, initialize_model   as in RETURNN"""
EXAMPLES = """\
examples:
  rnnframe config.py ++task check
  rnnframe config.py ++learning_rate 0.0005 ++num_epochs 20
  rnnframe config.py ++task search ++load_epoch best ++search_output_file hypotheses.txt
  rnnframe export config.py my-model --model
  rnnframe decode my-model interview.flac --format srt

docs/commands.md describes the commands, and docs/settings.md lists every setting."""
OPTIONS = ("--help", "--version", "--traceback")
BROKEN_PIPE_STATUS = 141
"""What a shell reports for SIGPIPE, a signal that Windows lacks."""


def main(arguments: Sequence[str] | None = None, *, command: str | None = None) -> int:
    """Run a command line and return its exit status. `command` names a subcommand, of which these are the arguments.

    Without `arguments`, it reads `sys.argv` and also applies process-wide settings, as a program's entry point may.
    """
    given = list(sys.argv[1:] if arguments is None else arguments)
    words = [word for word in given if word != "--traceback"]
    if command is None and words and _is_command(words[0]):
        command = words.pop(0)
    if command is None:
        if not given:
            _parser().print_help(sys.stderr)
            return 2
        if {"-h", "--help"} & set(words):
            return exit_status(lambda: print(_parser().format_help(), end=""))
        if "--version" in words:
            return exit_status(lambda: print(f"rnnframe {__version__}"))
    chosen = (COMMANDS | JOB_SCRIPTS)[command] if command else None
    if arguments is None:
        prepare_process()
        if chosen and not chosen.collects_garbage:
            gc.disable()
    run = chosen.run if chosen else _run_config
    status = exit_status(lambda: run(words), "--traceback" in given)
    if arguments is None:
        gc.freeze()  # Garbage-collecting TensorFlow's objects at exit would take a second.
    return status


def _parser() -> argparse.ArgumentParser:
    """The overview. A config's arguments are free-form, and each command has a parser of its own."""
    parser = argparse.ArgumentParser(
        "rnnframe", USAGE, DESCRIPTION, EXAMPLES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="store_true", help="show the version")
    parser.add_argument("--traceback", action="store_true", help="show where in the code an error arose")
    commands = parser.add_argument_group("commands")
    for name, command in COMMANDS.items():
        commands.add_argument(name, help=command.summary)
    return parser


def _is_command(word: str) -> bool:
    """A config that has the name of a command is run, as any other config is."""
    if word not in COMMANDS or not os.path.isfile(word):
        return word in COMMANDS
    from rnnframe.compat.config_detection import is_config_file

    return not is_config_file(word)


def exit_status(command: Callable[[], object], with_traceback: bool = False) -> int:
    """Run a command and return its exit status. A user error is printed as one message, without a traceback."""
    try:
        with watched_output(), guarded():
            command()
    except UserError as error:
        if with_traceback:
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    except _memory_errors():  # Where the cause is known, a user error has named it already.
        if with_traceback:
            raise
        cure = "Check the network's sizes, the vocabularies and 'batch_size', or allow the process more memory"
        print(f"error: out of memory. {cure}; --traceback shows where it ran out", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except OutputFailed as error:
        print(f"error: cannot write to standard output: {error.strerror}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # This happens when piping into `head`.
        return BROKEN_PIPE_STATUS
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        return stop.code
    return 0


def _memory_errors() -> tuple[type[Exception], ...]:
    errors = getattr(sys.modules.get("tensorflow"), "errors", None)
    return (MemoryError, errors.ResourceExhaustedError) if errors else (MemoryError,)


def _run_config(words: Sequence[str]) -> None:
    from rnnframe.compat import load_config, parse_overrides
    from rnnframe.engine.tasks.dispatch import run_task
    from rnnframe.inspection.command_line import errors_naming

    if words and words[0].startswith("-"):
        raise ConfigError(unknown("option", words[0], OPTIONS))
    if not words or words[0].startswith("++"):
        raise ConfigError("the first argument must be a config file or a command; see --help")
    if words[0].replace("-", "_").isidentifier() and not os.path.isfile(words[0]) and nearest(words[0], COMMANDS):
        raise ConfigError(unknown("command or config file", words[0], COMMANDS))
    overrides = parse_overrides(words[1:])
    prints_hypotheses = overrides.get("task") in ("search", "score") and "search_output_file" not in overrides
    with contextlib.redirect_stdout(sys.stderr if prints_hypotheses else sys.stdout):
        config = load_config(words[0], overrides)
    with errors_naming(config):
        run_task(config)
