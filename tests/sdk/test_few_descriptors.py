"""A process that is short of file descriptors gets an error, and can try again."""

import pytest

STARTS = {
    "connect": "ps.connect(sys.argv[1], timeout=1)",
    "connect by name": "ps.connect(sys.argv[1].replace('127.0.0.1', 'localhost'), timeout=1)",
    "serve": "ps.serve(metrics_listen='127.0.0.1:0', threads=2)",
    "local_cluster": "ps.local_cluster()",
}


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
def test_starting_with_too_few_raises(python, shared_client, start):
    process = python(
        """
        import itertools, os, resource
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        used = len(os.listdir("/proc/self/fd")) - 1
        for spare in itertools.count():
            resource.setrlimit(resource.RLIMIT_NOFILE, (used + spare, hard))
            try:
                with eval(sys.argv[2]):
                    break
            except (ps.ResourceExhausted, ps.Unavailable) as error:
                assert "Too many open files" in str(error), error
        print(0 < spare < 64)
        """,
        shared_client.members()[0].address,
        start,
    )
    assert process.communicate(timeout=120) == ("True\n", "")
    assert process.returncode == 0
