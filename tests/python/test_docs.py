"""Every example in the docs runs, and every link leads somewhere.

Those for CUDA run with its stand-in, in tests/cuda. A `text` block is output.
"""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import lowtide
from doc_examples import PAGES, ROOT, blocks
from support import LOWTIDE, PROGRAMS, output_of, run

PREFIX = Path(lowtide._core.__file__).parent


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language) and page.name != "cuda.md"]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def a_small_job():
    layer = torch.nn.Linear(4, 1)
    batches = [torch.ones(4)] * 2
    return {"model": layer, "batches": batches, "train_on": layer}


def the_trainers():
    from ignite.engine import Engine
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    tokens = torch.zeros(4, dtype=torch.int64)
    return {
        "model": GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=16)),
        "args": TrainingArguments(".", use_cpu=True, report_to=[], max_steps=1, save_strategy="no"),
        "data": [{"input_ids": tokens, "labels": tokens}],
        "Trainer": Trainer,
        "Engine": Engine,
        "train_step": lambda *_: 0.0,
    }


@pytest.mark.forked
@pages_with("python")
def test_the_python_examples_run_in_order(page, tmp_path):
    os.chdir(tmp_path)
    names = {"lowtide": lowtide} | a_small_job() | (the_trainers() if page.stem == "hooks" else {})
    for number, code in enumerate(blocks(page, "python"), start=1):
        exec(compile(code, f"{page.name}, example {number}", "exec"), names)
    assert lowtide.memory_allocated() >= 0


def commands_in(page):
    prompted = re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE)
    return "".join(blocks(page, "sh")).splitlines() + prompted


@contextmanager
def a_running_job():
    code = "import lowtide; lowtide.install(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as job:
        try:
            job.stdout.readline()
            yield job.pid
        finally:
            job.kill()


@pytest.mark.parametrize("page", list(filter(commands_in, PAGES)), ids=lambda page: page.stem)
def test_the_commands_run(page, tmp_path):
    """A `make` target need only exist, and tests/install covers `pip`."""
    (tmp_path / "package").mkdir()
    for name in ("train.py", "serve.py", "job.sh", "package/train.py"):
        (tmp_path / name).write_text("# The user's own program.\n")
    (tmp_path / "app.py").write_text("app = print\n")
    variables = {
        "PATH": f"{LOWTIDE.parent}{os.pathsep}{os.environ['PATH']}",
        "GUNICORN_CMD_ARGS": "--check-config",  # It loads the application, and exits.
    }
    for line in commands_in(page):
        if line.startswith("lowtide leaks "):
            with a_running_job() as pid:
                line = re.sub(r"\d+", f"{pid} --seconds 0.5", line, count=1)
                output_of(run("sh", "-c", line, variables=variables))
        elif line.startswith("lowtide "):
            output_of(run("sh", "-c", line, cwd=tmp_path, variables=variables))
        elif line.startswith("make "):
            assert re.search(
                rf"^[\w -]*\b{line.split()[1]}\b[\w -]*:", (ROOT / "Makefile").read_text(), re.M
            )
        else:
            assert line == "pip install ."


def test_no_example_is_in_a_language_that_nothing_runs():
    for page in PAGES:
        opening = re.findall(r"^ *```(.*)", page.read_text(), re.MULTILINE)[::2]
        assert set(opening) <= {"python", "sh", "console", "c", "cpp", "text"}, page.name


def test_the_c_and_cpp_examples_build_against_the_package_and_run(tmp_path):
    pages = [page for page in PAGES if page.name != "cuda.md"]
    bodies = [
        code for page in pages for language in ("c", "cpp") for code in blocks(page, language)
    ]
    source = '#include "context.hpp"\n'
    for number, body in enumerate(bodies):
        source += f"struct Example{number} : Context {{ int run() {{\n{body}return 0; }} }};\n"
    calls = " + ".join(f"Example{number}().run()" for number in range(len(bodies)))
    (tmp_path / "all.cpp").write_text(f"{source}int main() {{ return {calls}; }}\n")
    library = ["-L", PREFIX / "lib", f"-Wl,-rpath,{PREFIX / 'lib'}", "-llowtide", "-lvulkan"]
    headers = ["-I", PREFIX / "include", "-I", PROGRAMS]
    output_of(run("c++", "-std=c++20", *headers, "all.cpp", *library, "-o", "all", cwd=tmp_path))
    output_of(run(tmp_path / "all", cwd=tmp_path))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
