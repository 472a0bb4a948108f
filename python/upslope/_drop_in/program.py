"""Runs the program that the command line names, as `python` itself would."""

import builtins
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any, NoReturn

_USAGE = """\
usage: python -m upslope.{0} (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]

Runs a Python program whose `import {0}` gets Upslope.
Python's own options, such as -u, go before the first -m."""


def _exit_with(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def _search_first(folder: str) -> None:
    """Replaces the working directory, which `python -m` put first unless -P or -I forbade it."""
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = folder


def _run_module(name: str, sets_argv: bool) -> None:
    # What `python -m` calls. runpy's public functions put the old __main__ back when they return,
    # which breaks pickling in threads and exit handlers that run on.
    runpy._run_module_as_main(name, sets_argv)  # type: ignore[attr-defined]


def _run_script(script: str, names: dict[str, Any]) -> None:
    path = Path(script).absolute()
    if pkgutil.get_importer(str(path)) is not None:  # a folder or a zip file
        _search_first(str(path))
        if sys.path[0] != str(path):
            sys.path.insert(0, str(path))
        _run_module("__main__", sets_argv=False)
        return
    try:
        source = path.read_bytes()
    except OSError as error:
        _exit_with(f"cannot open the script {script!r}: {error.strerror}")
    _search_first(str(path.resolve().parent))
    loader = SourceFileLoader("__main__", str(path))
    names.update(__file__=str(path), __cached__=None, __loader__=loader)
    exec(compile(source, path, "exec", dont_inherit=True), names)


def _hide_our_frames(traceback: TracebackType | None) -> None:
    """Makes the report of the exception under way start at the program's own first frame."""
    while traceback and traceback.tb_frame.f_globals is globals():
        traceback = traceback.tb_next
    report = sys.excepthook
    sys.excepthook = lambda kind, error, _: report(kind, error.with_traceback(traceback), traceback)


def run_program(package: str) -> None:
    usage = _USAGE.format(package)
    first, *rest = sys.argv[1:] or [""]
    if first in ("-h", "--help"):
        print(usage)
        return
    if first[:2] in ("-m", "-c") and first[2:]:
        first, rest = first[:2], [first[2:], *rest]
    if not first or (first.startswith("-") and not (first in ("-m", "-c") and rest)):
        _exit_with(usage)

    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        main.__annotations__ = {}
    sys.argv[:] = [first, *(rest[1:] if first.startswith("-") else rest)]
    try:
        if first == "-m":
            _run_module(rest[0], sets_argv=True)
        elif first == "-c":
            _search_first("")
            exec(compile(rest[0], "<string>", "exec", dont_inherit=True), vars(main))
        else:
            _run_script(first, vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        _hide_our_frames(error.__traceback__)
        raise  # so that Python chooses the exit code, which for Ctrl-C is a signal
