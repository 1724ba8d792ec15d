"""Libraries that psd must refuse. tests/install loads a good one."""

import os

import pytest
from support.programs import FREE_PORTS, run

import tensorhold as ps

OTHER_VERSION = """
#include <stdlib.h>
const char* tensorhold_plugin_version(void) { return "0.0.0-other"; }
void tensorhold_plugin_register(void* registry) { abort(); }
"""


def compiled(path, source):
    command = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    result = run(*command, input=source, stdin=None)
    assert result.returncode == 0, result.stderr
    return path


def refusal(psd, *flags, **options):
    result = run(psd, *FREE_PORTS, *flags, **options)
    assert result.returncode == 2, result.stderr
    return result.stderr


@pytest.mark.parametrize("content", [None, b"", b"def norm(x): ...\n" * 10])
def test_a_file_that_is_no_library_is_named(psd, tmp_path, content):
    path = tmp_path / "functions.so"
    if content is not None:
        path.write_bytes(content)
    assert str(path) in refusal(psd, "--plugin", path)


def test_a_library_that_is_no_plugin_is_told_what_it_lacks(psd, tmp_path):
    path = compiled(tmp_path / "plain.so", "int answer(void) { return 42; }")
    said = refusal(psd, "--plugin", path)
    assert str(path) in said
    assert "TENSORHOLD_PLUGIN" in said


def test_a_plugin_of_another_version_is_refused_before_it_runs(psd, tmp_path):
    said = refusal(psd, "--plugin", compiled(tmp_path / "old.so", OTHER_VERSION))
    assert "0.0.0-other" in said
    assert ps.__version__ in said


def test_a_path_in_the_config_file_starts_from_its_folder(psd, tmp_path):
    compiled(tmp_path / "old.so", OTHER_VERSION)
    (tmp_path / "psd.toml").write_text('plugin = ["old.so"]')
    assert "0.0.0-other" in refusal(psd, "--config", tmp_path / "psd.toml", cwd="/")
