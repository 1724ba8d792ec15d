"""The images and the compose file, with buildah and podman in place of Docker. It needs root.

No registry is asked: the base is made from Debian's packages, and the images of Prometheus and micromamba
from this machine's programs. Images are kept in a store of their own, in the cache. Containers run in a
network namespace of their own.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from support.counts import PATIENCE
from support.docs import ROOT, runbook_functions, snippets
from support.programs import environment, run
from support.waiting import wait_until

pytestmark = pytest.mark.timeout(3600)

STORE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorhold" / "containers"
BASE = "localhost/base"
TARGETS = {"runtime": "tensorhold"} | {name: f"tensorhold-{name}" for name in ("etcd", "trainer", "cuda")}
VARIABLES = {
    "CONTAINERS_STORAGE_CONF": str(STORE / "storage.conf"),
    "CONTAINERS_CONF": str(STORE / "containers.conf"),
    "TMPDIR": str(STORE),  # where buildah keeps cache mounts
}
SETTINGS = {
    "storage.conf": f'[storage]\ndriver = "overlay"\ngraphroot = "{STORE}/images"\nrunroot = "{STORE}/run"\n',
    "containers.conf": f"""
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{STORE}/run/engine"
[network]
network_backend = "cni"
network_config_dir = "{STORE}/networks"
""",
}

# After `compose run --rm`, podman 4.3 reports success whatever the status was. So this removes the container.
DOCKER = """
docker() {
  if [[ "$2 $3" != "run --rm" ]]; then docker-compose "${@:2}"; return; fi
  local name=one-off-$SRANDOM status=0
  docker-compose run --name $name "${@:4}" || status=$?
  podman rm --volumes $name >/dev/null
  return $status
}
"""


def succeed(*command, **options):
    result = run(*command, **({"variables": VARIABLES, "timeout": None} | options))
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    return result.stdout


def make_base():
    """Like Debian's slim image. It trusts what this machine trusts, since pip may go through a proxy."""
    left_out = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")]
    certificates = "/etc/ssl/certs/ca-certificates.crt"
    trust = f'--customize-hook=install -D -m 644 {certificates} "$1/usr/local/share/trusted.crt"'
    merged = "--hook-dir=/usr/share/mmdebstrap/hooks/merged-usr"  # or the package usrmerge brings all of Perl
    options = ["--variant=minbase", "--mode=root", *left_out, merged, trust]
    succeed("mmdebstrap", *options, "bookworm", STORE / "base.tar")
    variables = [f"{name}=/usr/local/share/trusted.crt" for name in ("PIP_CERT", "MAMBA_SSL_VERIFY")]
    variables.append("PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
    succeed("podman", "import", *(f"--change=ENV {each}" for each in variables), STORE / "base.tar", BASE)
    (STORE / "base.tar").unlink()


def build(tag, *words):
    options = ["--isolation=chroot", "--pull-never", "--format=docker", "--layers", "--jobs=1"]
    succeed("buildah", "build", *options, f"--build-arg=BASE_IMAGE={BASE}", "--tag", tag, *words)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    (STORE / "networks").mkdir(parents=True, exist_ok=True)
    for name, text in SETTINGS.items():
        (STORE / name).write_text(text)
    if run("podman", "image", "exists", BASE, variables=VARIABLES).returncode != 0:
        make_base()
    for program in ("micromamba", "prometheus"):
        folder = tmp_path_factory.mktemp(program)
        shutil.copy(shutil.which(program), folder)
        (folder / "Dockerfile").write_text(
            f'FROM {BASE}\nCOPY {program} /usr/bin/\nENTRYPOINT ["{program}"]\n'
        )
        build(f"local-{program}", folder)
    for target, tag in TARGETS.items():
        stand_in = "--build-arg=MICROMAMBA_IMAGE=localhost/local-micromamba"
        build(tag, stand_in, "--target", target, "--file", ROOT / "docker" / "Dockerfile", ROOT)


def once(image, *words, options=()):
    command = ["podman", "run", "--rm", "--network=none", "--no-healthcheck", *options, image, *words]
    return run(*command, variables=VARIABLES)


def test_the_runtime_image_is_small_and_unprivileged(images):
    (image,) = json.loads(succeed("podman", "image", "inspect", "tensorhold"))
    print(f"the runtime image has {image['Size'] / 1e6:.0f} MB")
    assert image["Size"] < 150e6
    assert list(image["Config"]["Volumes"]) == ["/var/lib/tensorhold"]
    assert image["Healthcheck"]["Test"] == ["CMD", "healthcheck"]
    assert once("tensorhold", "-u", options=["--entrypoint=id"]).stdout == "7420\n"
    assert "refused" in once("tensorhold", options=["--entrypoint=healthcheck"]).stderr


def test_without_keys_an_owner_refuses_to_start(images):
    refused = once("tensorhold")
    assert refused.returncode == 2
    assert "psctl keygen" in refused.stderr


def test_the_cuda_image_has_the_backend_and_misses_only_the_driver(images):
    assert re.search("'cuda:0' is not available: .*driver", once("tensorhold-cuda", "--insecure").stderr)
    assert "built without the CUDA toolkit" in once("tensorhold", "--insecure", "--devices=cuda:0").stderr


def test_the_trainer_image_has_the_backend_too(images):
    refused = once("tensorhold-trainer", "--devices=cuda:0", options=["--entrypoint=psd"])
    assert re.search("'cuda:0' is not available: .*driver", refused.stderr)


class Host:
    """A network namespace in which `docker` is podman's service, and the images are built already."""

    def __init__(self, folder, stack):
        self._variables = VARIABLES | {
            "DOCKER_HOST": f"unix://{folder}/socket",
            "PROMETHEUS_IMAGE": "local-prometheus",
        }
        service = f"ip link set lo up && exec podman system service --time=0 unix://{folder}/socket"
        command = ["unshare", "--net", "sh", "-c", service]
        self._service = stack.enter_context(subprocess.Popen(command, env=environment(self._variables)))
        stack.callback(self._service.terminate)
        wait_until((folder / "socket").exists, PATIENCE)
        for name in ("docker", "ops", "dashboards"):
            shutil.copytree(ROOT / name, folder / name)
        self._folder = folder

    def shell(self, commands, inside="docker"):
        enter = ["nsenter", f"--net=/proc/{self._service.pid}/ns/net", "bash", "-ec", DOCKER + commands]
        return succeed(*enter, variables=self._variables, cwd=self._folder / inside, timeout=300)

    def follow(self, *commands):
        return self.shell("source site.sh\n" + runbook_functions() + "\n".join(commands))

    @contextlib.contextmanager
    def editing(self, path):
        path = self._folder / path
        contents = yaml.safe_load(path.read_text())
        yield contents
        path.write_text(yaml.safe_dump(contents))

    def psctl(self, words):
        """Its first answer that reports no trouble, such as a partition that is down or moving."""
        command = f"docker compose run --rm -T psctl {words} -o json"
        return json.loads(self.shell(f'until said=$({command}); do sleep 1; done; echo "$said"'))

    def version(self):
        return min((row["version"] for row in self.psctl("ls")), default=0)

    def contents(self):
        columns = ("name", "version", "rows", "rollback_age_seconds")
        return [[row[column] for column in columns] for row in self.psctl("ls")]

    def await_steps(self, steps):
        goal = self.version() + steps
        wait_until(lambda: self.version() > goal, 5 * PATIENCE)

    def await_targets(self, count):
        """Until Prometheus has so many that answer."""
        url = "http://127.0.0.1:9090/api/v1/query?query=sum(up)"
        ask = f"import urllib.request as u; print(u.urlopen('{url}').read())"
        wait_until(lambda: f'"{count}"' in self.shell(f"python -c {shlex.quote(ask)}"), 5 * PATIENCE)


@pytest.fixture
def host(images, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        started = Host(tmp_path_factory.mktemp("host"), stack)
        stack.callback(started.shell, "docker compose down --volumes --remove-orphans --timeout 5")
        yield started


def test_the_compose_file_trains_and_keeps_its_data(host):
    (guide,) = snippets("deployment.md", "sh", "Containers")
    printed = host.shell(guide.replace("--build", "--no-build ps-0 ps-1 ps-2 trainer prometheus"), inside=".")
    assert set(re.findall(r"(ps-\d) +ps-\d:7420 +up", printed)) == {"ps-0", "ps-1", "ps-2"}
    for owner in ("ps-0", "ps-1", "ps-2"):
        host.shell(f"until docker compose exec -T {owner} healthcheck; do sleep 1; done")
    assert {len(row["copies"]) for row in host.psctl("partitions")} == {2}

    host.await_steps(200)
    log = host.shell("docker compose logs trainer")
    first, *_, last = map(float, re.findall(r"loss (\S+)", log))
    assert last < first
    assert "is lost" not in log

    # Owners reach each other by name: ps-0 fetches an argument from ps-1.
    nested = "import tensorhold as ps, numpy as np; c = ps.connect(); x = np.ones(1)\n"
    nested += "print(c.call('ps-0', 'add', c.put(x, on='ps-1'), x))"
    assert host.shell(f"docker compose exec -T trainer python -c {shlex.quote(nested)}") == "[2.]\n"

    host.await_targets(4)
    services = json.loads(host.shell("docker compose config --format json"))["services"]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {"127.0.0.1"}

    host.shell("docker compose stop trainer")
    before = host.contents()
    host.follow("docker compose down; docker compose up --detach --no-build ps-2 ps-1 ps-0", "await_health")
    assert host.contents() == before
    assert [rollback for *_, rollback in before] == [None, None]


def test_the_runbooks_replace_add_and_remove_owners_and_mend_etcd_under_training(host):
    def follow(heading):
        host.follow(*snippets("operations.md", "sh", heading))
        host.await_steps(20)

    host.shell("docker compose up --detach --no-build ps-0 ps-1 ps-2 trainer prometheus")
    host.await_steps(20)
    host.follow("await_health", "docker compose kill ps-1", "docker compose rm --force ps-1")
    host.shell("podman volume rm tensorhold_data-1")
    follow("Replacing an owner")

    host.shell("docker compose rm --stop --force etcd; podman volume rm tensorhold_etcd")
    host.follow("start_owner etcd", "until etcdctl endpoint health; do sleep 1; done")
    follow("Putting the map back into etcd")

    with host.editing("docker/compose.yaml") as compose:
        copied = json.dumps(compose["services"]["ps-2"]).replace("ps-2", "ps-3").replace("data-2", "data-3")
        compose["services"]["ps-3"] = json.loads(copied)
        compose["volumes"]["data-3"] = None
    with host.editing("ops/prometheus/owners.yml") as targets:
        targets.append({"targets": ["ps-3:9420"], "labels": {"owner": "ps-3"}})
    follow("Adding an owner")
    host.await_targets(5)
    assert any("ps-3" in row["copies"] for row in host.psctl("partitions"))
    follow("Removing an owner")
    assert [row["name"] for row in host.psctl("status")] == ["ps-0", "ps-1", "ps-2"]
    assert "is lost" not in host.shell("docker compose logs trainer")


def test_a_static_deployment_keeps_its_data(host):
    with host.editing("docker/compose.yaml") as compose:
        replicated = json.dumps(compose)
        for name in ("ps-0", "ps-1", "ps-2"):
            owner = compose["services"][name]
            owner["command"] = ["--name", name]
            owner["environment"] = {
                key: value
                for key, value in owner["environment"].items()
                if not re.search("ETCD|CLUSTER|COPIES", key)
            } | {"TENSORHOLD_MEMBERS": "ps-0=ps-0:7420,ps-1=ps-1:7420,ps-2=ps-2:7420"}
    host.shell("docker compose up --detach --no-build ps-0 ps-1 ps-2 trainer")
    host.await_steps(20)
    host.shell("docker compose stop trainer")
    before = host.contents()

    host.shell("docker compose down")
    with host.editing("docker/compose.yaml") as compose:
        compose.update(json.loads(replicated))
    host.follow("docker compose up --detach --no-build ps-0 ps-1 ps-2", "await_health")
    assert host.contents() == before
    assert [len(row["copies"]) for row in host.psctl("partitions")] == [2, 2, 2]
