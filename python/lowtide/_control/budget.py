"""Passes a job and its budget on to the programs that this process starts."""

from __future__ import annotations

import os

from lowtide import _bootstrap, _core
from lowtide._base.switch import export_setting

VARIABLE = "LOWTIDE_BUDGET"


def is_set() -> bool:
    return bool(os.environ.get(VARIABLE, "").strip())


def check(argument: object = None) -> None:
    """Raises ValueError if no job could start under this budget, or else under the variable's."""
    if argument is not None:
        _core.check_budget("budget", str(argument))
    elif is_set():
        _core.check_environment()
        _core.check_budget(VARIABLE, os.environ[VARIABLE])


def export_job(*, numpy: bool = False, cuda: bool = False) -> None:
    """Sets the environment through which every Python below this process joins its job."""
    os.environ[_core.JOB_VARIABLE] = _core.job_variable()
    folder = os.path.dirname(os.path.abspath(_bootstrap.__file__))
    inherited = os.environ.get("PYTHONPATH", "")
    if inherited.partition(os.pathsep)[0] != folder:
        # An empty entry would put the working folder on the path.
        os.environ["PYTHONPATH"] = os.pathsep.join([folder, inherited]) if inherited else folder
    if numpy:
        os.environ["_LOWTIDE_NUMPY"] = "1"
    if cuda:
        os.environ["_LOWTIDE_CUDA"] = "1"


def extend_to_children(budget: object, *, numpy: bool, cuda: bool) -> None:
    """For `install`. A budget is for the whole tree, so new programs must be managed too."""
    if budget is not None:
        export_setting(VARIABLE, str(budget), set_by="lowtide.install()")
    if not is_set():
        return
    if not _core.job_variable():
        _core.begin_job()
    _core.join_job(watch=True)
    export_job(numpy=numpy, cuda=cuda)
