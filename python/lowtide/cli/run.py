"""`lowtide run`: its arguments. lowtide/_job does the work."""

from __future__ import annotations

import argparse
import os
import sys

from lowtide import _core
from lowtide._base.switch import (
    SHARED_BATCHES,
    SPILL,
    SPILL_DIR,
    export_setting,
    is_disabled,
    is_on,
)
from lowtide._control import budget, spilling
from lowtide._job import launch, preload, tracing

# A shell's exit codes for a command that it cannot start.
_NOT_EXECUTABLE = 126
_NOT_FOUND = 127


def register(commands: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    parser = commands.add_parser(
        "run",
        help="run a program with its tensors in lowtide's pool",
        usage="lowtide run [options] (script.py | -m module | -- command) [args]",
        description="Run a program, and the Python processes that it starts, on lowtide.",
        allow_abbrev=False,
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print no summary")
    parser.add_argument("--numpy", action="store_true", help="put NumPy's arrays in the pool too")
    parser.add_argument("--cuda", action="store_true", help="manage CUDA memory too")
    parser.add_argument(
        "--malloc",
        action="store_true",
        help=f"put every library's large allocations in the pool too (also {preload.VARIABLE}=1)",
    )
    parser.add_argument(
        "--shared-batches",
        action="store_true",
        help=f"pass DataLoader batches through pooled shared memory (also {SHARED_BATCHES}=1)",
    )
    parser.add_argument(
        "--spill",
        action="store_true",
        help=f"move what only the backward pass needs out of the way, to fit (also {SPILL}=1)",
    )
    parser.add_argument(
        "--spill-dir", metavar="DIR", help=f"spill to a file in this folder (also {SPILL_DIR})"
    )
    parser.add_argument("--trace", metavar="FILE", help="record a trace of each process")
    parser.add_argument(
        "--call-sites", action="store_true", help="add each block's Python stack to the trace"
    )
    for setting in _core.setting_table():
        help_text = f"{setting.help} (also {setting.variable})".replace("%", "%%")
        parser.add_argument(_flag(setting), dest=setting.name, metavar="VALUE", help=help_text)
    parser.add_argument("-m", dest="module", action="store_true", help="run a module as a script")
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(execute=lambda options: _execute(parser, options))


def _execute(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    program: list[str] = options.program
    if program in ([], ["--"]):
        parser.error("name a script, a module after -m, or a command after --")
    if options.call_sites and options.trace is None:
        parser.error("--call-sites needs --trace FILE")
    try:
        _export_settings(options)
        if not is_disabled():
            tracing.request(options.trace, options.call_sites)
            if options.malloc or is_on(preload.VARIABLE):
                preload.export()
                preload.warn_if_out_of_reach(program[1] if program[0] == "--" else sys.executable)
    except ValueError as error:
        parser.error(str(error))

    if options.module:
        launch.run_python(["-m", *program], quiet=options.quiet)
    if program[0] != "--":
        launch.run_python(program, quiet=options.quiet)
    try:
        launch.run_command(program[1:], quiet=options.quiet)
    except OSError as error:
        print(f"lowtide: error: cannot run {program[1]!r}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE


def _export_settings(options: argparse.Namespace) -> None:
    """Turns flags into variables, which reach every process of the job, and checks them all."""
    if is_disabled():
        return
    if options.numpy:
        os.environ["_LOWTIDE_NUMPY"] = "1"
    if options.shared_batches or is_on(SHARED_BATCHES):
        os.environ[SHARED_BATCHES] = "1"
    if options.spill or options.spill_dir is not None or spilling.is_wanted():
        os.environ.update({SPILL: "1", SPILL_DIR: spilling.enable(options.spill_dir)})
    if options.cuda:
        os.environ["_LOWTIDE_CUDA"] = "1"
    given = [each for each in _core.setting_table() if getattr(options, each.name) is not None]
    for setting in given:
        export_setting(setting.variable, getattr(options, setting.name), set_by=_flag(setting))
    try:
        _core.check_environment()
        budget.check()
    except ValueError as error:
        message = str(error)
        for setting in given:
            message = message.replace(setting.variable, _flag(setting))
        raise ValueError(message) from None


def _flag(setting: _core.SettingInfo) -> str:
    return "--" + setting.name.replace("_", "-")
