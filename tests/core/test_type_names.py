"""Two types of one name link without a word, and then share each other's destructors."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LINE = re.compile(
    r"^namespace (?P<opens>[\w:]+) \{|^\}  // namespace (?P<closes>[\w:]+)$"
    r"|^(?:class|struct) (?P<type>\w+)(?: final)? (?:\{|: )",
    re.MULTILINE,
)


def types_in(header):
    namespaces = []
    for match in LINE.finditer(header.read_text()):
        if match["opens"]:
            namespaces.append(match["opens"])
        elif match["closes"]:
            namespaces.pop()
        else:
            yield "::".join([*namespaces, match["type"]])


def test_no_two_headers_define_a_type_of_the_same_name():
    folders = [path for path in ROOT.iterdir() if path.is_dir() and path.name not in ("build", ".venv")]
    places = defaultdict(set)
    for header in (header for folder in folders for header in folder.rglob("*.h")):
        for name in types_in(header):
            places[name].add(header.relative_to(ROOT))
    assert "tensorhold::Tensor" in places
    assert {name: headers for name, headers in places.items() if len(headers) > 1} == {}
