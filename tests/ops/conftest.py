import shutil

import pytest


@pytest.fixture
def needs_prometheus():
    if shutil.which("promtool") is None or shutil.which("prometheus") is None:
        pytest.skip("prometheus and promtool are not installed (Debian's prometheus package)")
