"""ops/kubernetes before a real API server, which has no node to run it on; and ops/systemd."""

import configparser
import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess

import pytest
import yaml
from pods import Pods
from support.counts import PATIENCE
from support.docs import ROOT, isolated_shell, snippets
from support.programs import FREE_PORTS, Daemon, reserved_address, run
from support.waiting import wait_until


@contextlib.contextmanager
def running(log, *command):
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory, build_dir):
    """kubectl(commands) runs them beside a copy of ops/, and gives what they printed."""
    folder = tmp_path_factory.mktemp("kubernetes")
    shutil.copytree(ROOT / "ops", folder / "ops", ignore=shutil.ignore_patterns("keys"))
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    assert run("openssl", "genrsa", "-out", folder / "accounts.key").returncode == 0
    variables = {"KUBECONFIG": str(folder / "config"), "HOME": str(folder)}
    variables["PATH"] = f"{build_dir / 'bin'}:{os.environ['PATH']}"

    def shell(commands, **options):
        return run("bash", "-ec", commands, cwd=folder, variables=variables, **options)

    with contextlib.ExitStack() as stack:
        store, peers, api = (stack.enter_context(reserved_address()) for _ in range(3))
        etcd = [f"--data-dir={folder}/etcd", f"--initial-cluster=default=http://{peers}"]
        etcd += [f"--{flag}-urls=http://{store}" for flag in ("listen-client", "advertise-client")]
        etcd += [f"--{flag}-urls=http://{peers}" for flag in ("listen-peer", "initial-advertise-peer")]
        stack.enter_context(running(folder / "etcd.log", "etcd", *etcd))
        server = {
            "etcd-servers": f"http://{store}",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": api.rpartition(":")[2],
            "cert-dir": folder,
            "token-auth-file": folder / "tokens.csv",
            "service-account-issuer": "test",
            "service-account-key-file": folder / "accounts.key",
            "service-account-signing-key-file": folder / "accounts.key",
            "disable-admission-plugins": "ServiceAccount",  # no controller runs to make the default one
        }
        flags = [f"--{flag}={value}" for flag, value in server.items()]
        stack.enter_context(running(folder / "server.log", "kube-apiserver", *flags))
        cluster = {"server": f"https://{api}", "certificate-authority": "apiserver.crt"}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "config").write_text(yaml.safe_dump(config))
        wait_until(lambda: shell("kubectl get --raw /readyz").returncode == 0, PATIENCE)
        yield shell


@pytest.fixture(scope="module")
def stored(kubectl):
    """By kind and name, what the server holds after the guide's commands."""
    applied = kubectl(*snippets("deployment.md", "sh", "Kubernetes"))
    assert (applied.returncode, applied.stderr) == (0, ""), (
        "an unknown field, or a pod that is not restricted"
    )
    listing = kubectl("kubectl -n tensorhold get statefulset,service,pdb,job,pod,secret,configmap -o json")
    return {(item["kind"], item["metadata"]["name"]): item for item in json.loads(listing.stdout)["items"]}


def test_the_server_would_have_objected(kubectl, stored):
    job = (
        (ROOT / "ops" / "kubernetes" / "training-job.yaml")
        .read_text()
        .replace("name: training", "name: other")
    )
    for right, wrong, objection in [
        ("backoffLimit", "backofLimit", "unknown field"),
        ("runAsNonRoot: true", "runAsNonRoot: false", "would violate PodSecurity"),
    ]:
        result = kubectl("kubectl apply --dry-run=server -f -", input=job.replace(right, wrong), stdin=None)
        assert objection in result.stderr


@pytest.mark.parametrize("name", ["ps", "etcd"])
def test_pods_keep_apart_and_find_each_other_before_any_is_ready(stored, name):
    pods = stored["StatefulSet", name]["spec"]
    service = stored["Service", pods["serviceName"]]["spec"]
    labels = pods["template"]["metadata"]["labels"]
    assert (service["clusterIP"], service["selector"]) == ("None", labels)
    assert (pods["podManagementPolicy"], service["publishNotReadyAddresses"]) == ("Parallel", True)
    assert stored["PodDisruptionBudget", name]["spec"]["selector"]["matchLabels"] == labels
    ((apart,),) = pods["template"]["spec"]["affinity"]["podAntiAffinity"].values()
    assert apart["podAffinityTerm"]["labelSelector"]["matchLabels"] == labels


def test_the_parts_refer_to_each_other(stored):
    owners, etcd = (stored["StatefulSet", name]["spec"] for name in ("ps", "etcd"))
    addresses = [f"ps-{i}.{owners['serviceName']}.tensorhold.svc:7420" for i in range(owners["replicas"])]
    trainer = stored["Job", "training"]["spec"]["template"]["spec"]
    assert {"name": "TENSORHOLD_ADDR", "value": ",".join(addresses)} in trainer["containers"][0]["env"]

    for pod in (
        owners["template"]["spec"],
        etcd["template"]["spec"],
        trainer,
        stored["Pod", "psctl"]["spec"],
    ):
        (volume,) = (each for each in pod["volumes"] if "secret" in each)
        files = {f"/keys/{name}" for name in stored["Secret", volume["secret"]["secretName"]]["data"]}
        assert {
            v["value"] for v in pod["containers"][0]["env"] if v.get("value", "").startswith("/")
        } == files


def test_deleting_the_deployment_keeps_the_volumes(kubectl, stored):
    doomed = kubectl("kubectl delete -k ops/kubernetes --dry-run=server --output name").stdout.split()
    assert "statefulset.apps/ps" in doomed
    assert not [name for name in doomed if name.startswith(("namespace/", "persistentvolumeclaim/"))]
    for name in ("ps", "etcd"):
        policy = stored["StatefulSet", name]["spec"]["persistentVolumeClaimRetentionPolicy"]
        assert policy == {"whenDeleted": "Retain", "whenScaled": "Retain"}


def test_the_owners_keep_the_names_and_volumes_of_a_static_deployment(stored):
    owners = stored["StatefulSet", "ps"]["spec"]
    (claim,) = owners["volumeClaimTemplates"]
    assert (owners["serviceName"], claim["metadata"]["name"]) == ("ps", "data")
    assert claim["spec"]["resources"]["requests"] == {"storage": "50Gi"}  # a StatefulSet refuses a change


def test_the_runbooks_functions_scale_the_owners(kubectl, stored):
    count = "k get statefulset/ps --output 'jsonpath={.spec.replicas}'"
    steps = ["stop_owner ps-0", "stop_owner ps-2", "start_owner ps-3", "start_owner ps-1", "stop_owner ps-3"]
    script = ["cd ops/kubernetes; source site.sh", *(f"{step} >/dev/null; {count}" for step in steps)]
    assert kubectl("\n".join(script)).stdout == "00443"


def test_the_runbooks_functions_change_only_the_authorized_keys(kubectl, stored):
    script = """
        cd ops/kubernetes; source site.sh; echo shortened >keys/authorized_keys
        # No pod runs.
        k() { if [[ $1 == exec ]]; then cat keys/authorized_keys; else kubectl -n tensorhold "$@"; fi; }
        send_keys ps-0 >/dev/null; k get secret owner-keys --output json
    """
    before = stored["Secret", "owner-keys"]["data"]
    assert json.loads(kubectl(script).stdout)["data"] == before | {"authorized_keys": "c2hvcnRlbmVkCg=="}


def test_the_pods_start_together_and_put_copies_on_different_nodes(stored, build_dir, tmp_path):
    nodes = {"ps-0": "a", "ps-1": "a", "ps-2": "b", "etcd-0": "a", "etcd-1": "b", "etcd-2": "b"}
    pods = Pods(stored, tmp_path, nodes)
    without_a_certificate = (
        "--endpoints https://etcd-0.etcd.tensorhold.svc:2379 --cacert ps-0/keys/etcd-ca.crt"
    )
    script = f"""
        {pods.start()}
        {pods.await_probes()}
        until {pods.psctl} partitions -o json >partitions.json; do sleep 1; done
        etcdctl {without_a_certificate} --command-timeout 1s get / || echo refused
    """
    assert isolated_shell(script, [build_dir / "bin"], tmp_path) == "refused\n"
    partitions = json.loads((tmp_path / "partitions.json").read_text())
    assert [sorted(nodes[name] for name in row["copies"]) for row in partitions] == 12 * [["a", "b"]]


def test_the_guide_installs_a_unit_that_verifies_and_whose_command_serves(build_dir, tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "build" / "release").symlink_to(build_dir)
    shutil.copytree(ROOT / "ops" / "systemd", tmp_path / "ops" / "systemd")
    unit = configparser.ConfigParser(interpolation=None, strict=False)  # systemd lets a key repeat
    unit.read(ROOT / "ops" / "systemd" / "psd.service")
    (guide,) = snippets("deployment.md", "sh", "systemd")

    # Everything that it writes goes to empty file systems, which only this shell sees. That shell has one
    # user and no systemd, so two commands have stand-ins, and the group is root's under another name.
    script = f"""
        mkdir etc && cp -a /etc/{{ld.so.cache,passwd}} etc && mkdir -p etc/systemd/system
        echo 'hosts: files' >etc/nsswitch.conf
        echo '127.0.0.1 ps-0' >etc/hosts
        mount --bind etc /etc
        for folder in /usr/local /var/lib; do mount -t tmpfs none $folder; done
        useradd() {{ echo "${{@: -1}}:x:0:" >/etc/group; }}
        systemctl() {{ systemd-analyze verify "/etc/systemd/system/$3.service" 2>&1; }}
        psctl keygen keys >/dev/null
        {guide}
        {unit["Service"]["ExecStart"]} &
        psctl --key-file keys/admin.key refs --owner ps-0 --timeout 60
    """
    printed = isolated_shell(script, [build_dir / "bin"], tmp_path).splitlines()
    assert [line for line in printed if not line.startswith("-- ")] == ["No references."]  # "--" is CMake's


def test_the_replicated_settings_for_systemd_serve(build_dir, tmp_path):
    """On one host, whose etcd is therefore of one member."""
    script = """
        mkdir -p etc/tensorhold && cp -a /etc/{ld.so.cache,passwd} etc
        echo 'hosts: files' >etc/nsswitch.conf
        echo '127.0.0.1 ps-0' >etc/hosts
        mount --bind etc /etc
        mount -t tmpfs none /var/lib
        psctl keygen /etc/tensorhold >/dev/null
        "$OPS/etcd/make-certificates" /etc/tensorhold ps-0 ps-1 ps-2 >/dev/null
        cp "$OPS/systemd/replicated.toml" /etc/tensorhold/psd.toml
        (set -a; source "$OPS/systemd/etcd.env"; ETCD_INITIAL_CLUSTER=${ETCD_INITIAL_CLUSTER%%,*} etcd) &
        until psd --config /etc/tensorhold/psd.toml --data-dir /var/lib/tensorhold; do
            [ $? != 2 ] && sleep 1    # as the unit restarts it
        done &
        export TENSORHOLD_KEY_FILE=/etc/tensorhold/admin.key
        until psctl ls --timeout 60 >/dev/null; do sleep 1; done
        psctl partitions -o json || true    # which lack their second copies
    """
    printed = isolated_shell(script, [build_dir / "bin"], tmp_path, OPS=str(ROOT / "ops"))
    assert [row["copies"] for row in json.loads(printed)] == 12 * [["ps-0"]]


@pytest.mark.parametrize("abstract", [False, True])
def test_psd_tells_systemd_when_it_serves(psd, tmp_path, abstract):
    name = f"@{tmp_path}" if abstract else str(tmp_path / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name.replace("@", "\0"))
        systemd.settimeout(PATIENCE)
        with Daemon(psd, *FREE_PORTS, variables={"NOTIFY_SOCKET": name}):
            assert systemd.recv(100) == b"READY=1"
