"""describe, alter and rm."""

import pty

import numpy as np
import pytest

import tensorhold as ps

SHORT_WAIT = ("--timeout", "2s")
ONES = np.ones(3, np.float32)


@pytest.fixture
def users(alice):
    table = alice.table("users", 8, init=ps.Normal(std=0.5), optimizer=ps.Adagrad(lr=0.05), ttl=3600)
    table.pull(np.arange(1000))
    return table


def described(ctl, name, *words, **options):
    (only,) = ctl.json("describe", name, *words, **options)
    return only


def lines_of(result):
    """With one space between cells."""
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def names(client):
    return sorted(each.name for each in client.objects())


def test_ls_counts_the_rows_of_tables_only(ctl, alice, users):
    alice.parameters("model", ONES)
    alice.publish("policy", {"w": ONES}, version=7)
    assert [(r["name"], r["kind"], r["rows"]) for r in ctl.json("ls")] == [
        ("model", "parameters", None),
        ("policy", "publication", None),
        ("users", "table", 1000),
    ]
    assert [row["ROWS"] for row in ctl.table("ls")] == ["-", "-", "1000"]


def test_describe_adds_a_tables_counts_up_over_its_owners(ctl, alice):
    table = alice.table("items", 4, init=ps.Zeros(), optimizer=ps.SGD(lr=0.5), admit_after=2, ttl=90)
    table.pull(np.arange(100))
    table.pull(np.arange(60))
    table.pull(np.arange(10))
    table.push(np.arange(100), np.ones((100, 4), np.float32))

    items = described(ctl, "items")
    counts = ("rows", "lookups", "misses", "admissions", "evictions", "expirations", "dropped_gradients")
    assert [items[key] for key in counts] == [60, 170, 160, 60, 0, 0, 40]
    assert items["dim"] == 4
    assert items["settings"].items() >= {"lr": 0.5, "admit_after": 2, "ttl": 90, "max_rows": None}.items()
    assert [part["owner"] for part in items["parts"]] == ["ps-0", "ps-1"]
    assert sum(part["rows"] for part in items["parts"]) == 60
    assert sum(part["bytes"] for part in items["parts"]) == items["bytes"]

    lines = lines_of(ctl("describe", "items"))
    assert {"KIND table", "ROWS 60", "DROPPED-GRADIENTS 40", "OWNER SIZE VERSION ROWS"} <= set(lines)
    (settings,) = [line.split() for line in lines if line.startswith("SETTINGS")]
    assert {"lr=0.5", "ttl=1m30s", "max_rows=none"} <= set(settings)


def test_describe_shows_a_sets_keys_and_whom_its_round_waits_for(ctl, alice, bob):
    init = {"w": np.zeros((2, 3), np.float32), "steps": np.array(0)}
    sets = [c.parameters("model", init, optimizer=ps.SGD(), consistency=ps.Sync(2)) for c in (alice, bob)]
    for model in sets:
        model.pull()
        model.push({"w": init["w"]})
    sets[0].pull()
    sets[0].push({"w": init["w"]})

    model = described(ctl, "model")
    assert (model["consistency"], model["version"], model["departed"]) == ("Sync", 1, [])
    assert (model["settings"]["workers"], model["settings"]["grace"], model["rows"]) == (2, None, None)
    assert {w["holder"]: w["waited_for"] for w in model["workers"]} == {"alice": False, "bob": True}
    assert model["keys"] == [
        {"name": "w", "shape": [2, 3], "dtype": "float32", "trainable": True},
        {"name": "steps", "shape": [], "dtype": "int64", "trainable": False},
    ]
    lines = lines_of(ctl("describe", "model"))
    assert {"CONSISTENCY Sync", "alice 2 no", "w 2,3 float32 yes"} <= set(lines)


def test_describe_shows_publications_and_references(ctl, alice):
    alice.publish("policy", {"w": np.zeros(5, np.float16)}, version=7)
    alice.bind("answer", alice.put(42, on="ps-1"))
    policy, answer = described(ctl, "policy"), described(ctl, "answer")
    assert (policy["kind"], policy["version"]) == ("publication", 7)
    assert [(key["name"], key["shape"], key["dtype"]) for key in policy["keys"]] == [("w", [5], "float16")]
    assert (answer["kind"], answer["owners"], answer["keys"]) == ("reference", ["ps-1"], None)
    for name in ("policy", "answer"):
        assert f"NAME {name}" in lines_of(ctl("describe", name))
        assert "has no settings" in ctl("alter", name, "lr=1", status=2).stderr


def test_hostile_names_and_keys_stay_text(ctl, alice):
    hostile = '\x1b[2J\n"{}'
    alice.parameters(hostile, {hostile: ONES})
    found = described(ctl, hostile)
    assert (found["name"], found["keys"][0]["name"]) == (hostile, hostile)
    shown = ctl("describe", hostile).stdout
    assert shown.count(r'\x1b[2J\n"{}') == 2
    assert "\x1b" not in shown + ctl("rm", hostile, "--yes").stdout


@pytest.mark.parametrize("words", ["describe usres", "alter usres lr=1", "rm --yes users usres"])
def test_a_mistyped_name_gets_a_suggestion_and_changes_nothing(ctl, users, words):
    assert "no object is named 'usres'; did you mean 'users'?" in ctl(*words.split(), status=1).stderr
    assert len(users) == 1000


def test_alter_changes_a_table_for_every_client(ctl, alice):
    table = alice.table("items", 1, init=ps.Zeros(), optimizer=ps.SGD(lr=1), max_rows=1_000_000)
    assert ctl.table("alter", "items", "lr=0.25", "ttl=1h0m1s", "max_rows=none") == [
        {"SETTING": "lr", "OLD": "1", "NEW": "0.25"},
        {"SETTING": "max_rows", "OLD": "1000000", "NEW": "none"},
        {"SETTING": "ttl", "OLD": "none", "NEW": "3601s"},
    ]
    ids = np.arange(50)
    table.pull(ids)
    table.push(ids, np.ones((50, 1), np.float32))
    assert (table.pull(ids) == -0.25).all()
    assert ctl.json("alter", "items", "ttl=none") == [{"setting": "ttl", "old": 3601, "new": None}]


def test_alter_lets_a_round_close_with_fewer_workers(ctl, alice):
    model = alice.parameters("model", ONES, optimizer=ps.SGD(lr=1), consistency=ps.Sync(2))
    model.pull()
    model.push(ONES)
    assert ctl.json("alter", "model", "workers=1", "grace=250ms") == [
        {"setting": "grace", "old": None, "new": 0.25},
        {"setting": "workers", "old": 2, "new": 1},
    ]
    assert model.pull().tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("tll=2h", "did you mean 'ttl'?"),
        ("workers=3", "'users' has no setting 'workers' (it has "),
        ("ttl=soon", "ttl: 'soon' is not a duration"),
        ("eps=nan", "eps: 'nan' is neither a number nor 'none'"),
        ("eps=-1", "eps must be at least 0"),
        ("eps=none", "eps must be finite"),
        ("admit_after=1.5", "admit_after"),
        ("maximize=1", "maximize is not tunable"),
        ("weight_decay=-0.1", "weight_decay must be at least 0"),
    ],
)
def test_one_bad_setting_stops_them_all(ctl, users, change, message):
    before = described(ctl, "users")["settings"]
    assert message in ctl("alter", "users", "lr=0.5", change, status=2).stderr
    assert described(ctl, "users")["settings"] == before


def test_with_an_owner_down_describe_shows_the_rest_and_alter_refuses(ctl, cluster, users):
    kept = described(ctl, "users")["parts"][0]
    cluster.owners[1].kill()
    assert "nothing was altered" in ctl("alter", "users", "lr=1", *SHORT_WAIT, status=1).stderr
    rest = described(ctl, "users", *SHORT_WAIT, status=3)
    assert (rest["state"], rest["parts"], rest["rows"]) == ("unreachable", [kept], kept["rows"])
    assert rest["settings"]["lr"] == 0.05


def test_rm_says_when_an_owner_that_is_down_keeps_its_part(ctl, cluster, users):
    cluster.owners[1].kill()
    result = ctl("rm", "users", "--yes", *SHORT_WAIT, status=3)
    assert result.stdout.split()[-1] == "failed"
    assert "cannot remove all of 'users'" in result.stderr


def test_rm_removes_every_kind(ctl, alice, users):
    alice.parameters("model", ONES)
    alice.parameters("kept", ONES)
    alice.publish("policy", {"w": ONES})
    alice.bind("answer", alice.put(42))
    rows = ctl.json("rm", "users", "model", "policy", "answer", "users", "--yes")
    assert [row["name"] for row in rows] == ["answer", "model", "policy", "users"]
    assert {row["result"] for row in rows} == {"removed"}
    assert names(alice) == ["kept"]
    with pytest.raises(ps.NotFound):
        users.pull([1])


def test_rm_takes_each_word_as_one_name(ctl, alice):
    for name in ("a", "b", "[a,b]", "status", "--yes"):
        alice.parameters(name, ONES)
    ctl("rm", "-y", "[a,b]", "status", "--", "--yes")
    assert names(alice) == ["a", "b"]


def test_rm_without_a_terminal_needs_yes(ctl, users):
    assert "--yes" in ctl("rm", "users", status=2, input="y\n", stdin=None).stderr
    assert len(users) == 1000


@pytest.mark.parametrize(("reply", "status", "left"), [(b"y\n", 0, []), (b"\n", 1, ["users"])])
def test_rm_asks_on_a_terminal(ctl, alice, users, reply, status, left):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        keys.write(reply)
        question = ctl("rm", "users", status=status, stdin=stdin).stderr
    assert "1000" in question
    assert "[y/N]" in question
    assert names(alice) == left
