"""The images get every folder that the build needs. Building them takes too long for CI."""

import re

from support.docs import ROOT


def test_the_dockerfile_copies_every_layer():
    layers = set(re.findall(r"(?m)^add_subdirectory\((\w+)\)", (ROOT / "CMakeLists.txt").read_text()))
    copied = set(re.findall(r"(?m)^COPY (\w+) \1$", (ROOT / "docker" / "Dockerfile").read_text()))
    admitted = set(re.findall(r"(?m)^!(\w+)$", (ROOT / ".dockerignore").read_text()))
    assert layers and layers <= copied <= admitted
    assert all((ROOT / folder).is_dir() for folder in copied)
