"""The tutorial, word for word, with a network namespace and a shell for each of its three machines.

The test runs this file as a program, in namespaces that reach nothing outside and end with it.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from chaos.networks import Namespaces
from support.counts import PATIENCE
from support.docs import ROOT, isolated_shell, snippets
from support.waiting import wait_until

PAGE = "tutorial.md"
NODES = ("node0", "node1", "node2")


def test_the_tutorial(build_dir, tmp_path):
    pytest.importorskip("torch", reason="the tutorial needs torch")
    for program in ("etcd", "openssl"):
        if shutil.which(program) is None:
            pytest.skip(f"the tutorial needs {program}, which ./dev setup installs")

    checkout = tmp_path / "checkout"
    for path, target in {".venv": sys.prefix, "build/release": build_dir, "ops": ROOT / "ops"}.items():
        (checkout / path).parent.mkdir(parents=True, exist_ok=True)
        (checkout / path).symlink_to(target)
    printed = isolated_shell(f'ip link set lo down; "{sys.executable}" "{__file__}"', [], tmp_path)
    assert printed.endswith("The tutorial is done.\n")


class Machine:
    """A bash with its own host name, address and home folder, which starts in the checkout."""

    # The one stand-in: scp OPTION FILE... HOST:FOLDER
    SCP = 'scp() { local to=${*: -1}; cp "${@:1:$#-1}" "$HOME/../${to/://}"; }'

    def __init__(self, name, network):
        home = Path(name).resolve()
        home.mkdir()
        self.name, self.folder = name, home / "tutorial"
        self._screen, self._status = home / "screen", home / "status"
        variables = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
        variables |= {"HOME": str(home), "HOSTNAME": name, "OMP_NUM_THREADS": "1"}
        named = f"hostname {name} && exec bash"
        with self._screen.open("a") as screen:
            self._shell = subprocess.Popen(
                [*network.prefix(name), "unshare", "--uts", "sh", "-c", named],
                cwd="checkout",
                env=variables,
                text=True,
                stdin=subprocess.PIPE,
                stdout=screen,
                stderr=screen,
            )
        self.run(self.SCP)

    def type(self, commands):
        self._status.write_text("")
        self._screen.write_text("")
        self._shell.stdin.write(f"{{\n{commands}\n}} </dev/null; echo $? >'{self._status}'\n")
        self._shell.stdin.flush()

    def finish(self):
        """The exit status of the last command, and what all of them printed."""
        return int(wait_until(self._status.read_text, 2 * PATIENCE)), self._screen.read_text()

    def run(self, commands, status=0):
        self.type(commands)
        found, printed = self.finish()
        assert found == status, f"{self.name} ended with {found}:\n{commands}\n{printed}"
        return printed

    def run_until(self, commands, status, pattern):
        """As a reader does who is told to wait a few seconds."""
        printed = ""

        def is_there():
            nonlocal printed
            self.type(f"sleep 0.3\n{commands}")
            found, printed = self.finish()
            return found == status and re.search(pattern, printed)

        try:
            wait_until(is_there, PATIENCE)
        except AssertionError:
            raise AssertionError(f"{self.name} still gives:\n{commands}\n{printed}") from None
        return printed

    def save(self, section):
        for code in snippets(PAGE, "python", section):
            (self.folder / re.match(r"# (\w+\.py)\n", code)[1]).write_text(code)

    def log(self):
        path = self.folder / "train.log"
        return path.read_text() if path.exists() else ""


def commands(section):
    return snippets(PAGE, "sh", section)


def losses(printed):
    return [float(loss) for loss in re.findall(r"step \d+: loss (\S+)", printed)]


def assert_shown(section, printed, columns, index=0):
    """The page's table has the headings that were printed, and the same values in `columns`."""

    def table(text):
        heading, *rows = (re.split(r"  +", line) for line in text.splitlines() if "  " in line)
        return heading, [[row[heading.index(column)] for column in columns] for row in rows]

    assert table(snippets(PAGE, "", section)[index]) == table(printed), printed


def on_all(machines, block):
    assert block.startswith("# on every machine\n"), block
    for machine in machines:
        machine.type(block)
    for machine in machines:
        status, printed = machine.finish()
        assert status == 0, printed


def await_training(machines):
    """Each trainer reports more steps than it has so far, and nothing else."""
    before = [len(losses(machine.log())) for machine in machines]

    def have_gone_on():
        logs = [machine.log() for machine in machines]
        assert all(re.fullmatch(r"(step \d+: loss \S+\n?)*", log) for log in logs), logs
        return all(len(losses(log)) > count for log, count in zip(logs, before, strict=True))

    wait_until(have_gone_on, 2 * PATIENCE)


def train_on_one_machine(machine):
    section = "1. Start from plain PyTorch"
    machine.save(section)
    assert losses(machine.run(*commands(section)))[-1] < 0.1

    section = "2. Move the weights to a cluster"
    machine.save(section)
    start, train = commands(section)
    machine.run(start)
    assert losses(machine.run(train))[-1] < 0.1

    section = "3. Add a second trainer"
    train, stop = commands(section)
    printed = machine.run(train)
    assert [loss < 0.1 for loss in losses(printed)] == [True, True], printed
    assert_shown(section, printed, ["NAME", "KIND", "STATE", "VERSION", "ROWS"])
    machine.run(stop)


def start_three_machines(machines):
    machines[0].run(*commands("Make keys"))
    section = "Start etcd and the owners"
    start, export, status = commands(section)
    on_all(machines, start)
    on_all(machines, export)
    printed = machines[0].run_until(status, 0, r"(?s)(node\d +\S+ +up +4 +8 .*){3}")
    assert_shown(section, printed, ["NAME", "STATE", "HEADS", "COPIES"])
    on_all(machines, *commands("Train"))
    await_training(machines)


def kill_a_machine(machines):
    section = "5. Kill a machine"
    kill, look = commands(section)
    machines[2].run(kill)
    printed = machines[0].run_until(look, 3, r"(node\d +\S+ +up .*\n){2}node2 .* down (?s:.*)degraded")
    assert_shown(section, printed, ["NAME", "STATE"])
    await_training(machines[:2])

    start, _, status = commands("Start etcd and the owners")
    machines[2].run(start)
    machines[0].run_until(status, 0, r"node2 +\S+ +up ")
    (machines[2].folder / "train.log").unlink()
    machines[2].run(*commands("Train"))


def find_a_leak(machine):
    section = "6. Find a leak"
    machine.save(section)
    start, leaks, kill = commands(section)
    columns = ["STATE", "HOLDER", "OWNER", "FORKS", "SIZE"]
    machine.run(start)
    printed = machine.run_until(leaks, 3, r"suspect .* 20 ")
    assert_shown(section, printed, columns)
    line = int(re.search(r"leaky\.py:(\d+)", printed)[1])
    assert "client.put" in (machine.folder / "leaky.py").read_text().splitlines()[line - 1]
    assert f"leaky.py:{line}\n" in snippets(PAGE, "", section)[0]

    machine.run(kill)
    assert_shown(section, machine.run_until(leaks, 0, "reclaimed"), [*columns, "REASON"], index=1)
    owners = json.loads(machine.run_until("psctl status -o json", 0, "reference_bytes"))
    assert [owner["reference_bytes"] for owner in owners] == [0, 0, 0]


def clean_up(machines):
    await_training(machines)
    assert losses(machines[2].log())[0] < 0.1  # the trainer that was started again did not begin anew
    (block,) = commands("Clean up")
    where, trainers, owners, etcd = block.splitlines()
    for machine in machines:
        machine.run(trainers, status=128 + 15)
    on_all(machines, f"{where}\n{owners}")
    on_all(machines, f"{where}\n{etcd}")
    assert [machine.run("jobs -r") for machine in machines] == ["", "", ""]


def follow_the_tutorial():
    subprocess.run(["mount", "-t", "tmpfs", "names", "/run"], check=True)  # where `ip netns` keeps its names
    network = Namespaces(NODES)
    Path("hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{network.host(n)} {n}\n" for n in NODES))
    subprocess.run(["mount", "--bind", "hosts", "/etc/hosts"], check=True)

    machines = [Machine(node, network) for node in NODES]
    for machine in machines:
        machine.run(commands("Install")[1])
    train_on_one_machine(machines[0])
    start_three_machines(machines)
    kill_a_machine(machines)
    find_a_leak(machines[0])
    clean_up(machines)
    print("The tutorial is done.")


if __name__ == "__main__":
    follow_the_tutorial()
