"""A stand-in for the nodes: shell commands that run the pods' programs, each in a network namespace."""

import base64
import re
import shlex
import sys

# What the images add to a pod's settings.
IMAGES = {
    "psd": {
        "TENSORHOLD_LISTEN": "0.0.0.0:7420",
        "TENSORHOLD_METRICS_LISTEN": "0.0.0.0:9420",
        "TENSORHOLD_DATA_DIR": "/var/lib/tensorhold",
    }
}
GET = "import sys, urllib.request as u; u.build_opener(u.ProxyHandler({})).open(sys.argv[1])"
NETWORK = """
    mount -t tmpfs none /run
    echo 'hosts: files' >nsswitch.conf
    for file in hosts nsswitch.conf; do mount --bind $file /etc/$file; done
    ip link add pods up type bridge
    ip address add 10.0.0.1/24 dev pods
"""


class Pods:
    """For an isolated shell in `folder`, where each pod's root is a folder of its name.

    `nodes` has the node of each pod, which must be one of a StatefulSet.
    """

    def __init__(self, stored, folder, nodes):
        self._stored, self._folder, self._nodes = stored, folder, nodes
        self._addresses = {name: f"10.0.0.{number}" for number, name in enumerate(nodes, 2)}
        with (folder / "hosts").open("w") as hosts:
            for name, address in self._addresses.items():
                print(address, f"{name}.{self._set_of(name)['serviceName']}.tensorhold.svc", file=hosts)
        self.psctl = self._command("psctl", stored["Pod", "psctl"]["spec"])

    def start(self):
        """All at once, and each again whenever it fails."""
        return NETWORK + "".join(map(self._start, self._nodes))

    def await_probes(self):
        ask = shlex.join([sys.executable, "-c", GET])
        urls = [url for name in self._nodes for url in self._probes(name)]
        return "\n".join(f"until {ask} {url} 2>/dev/null; do sleep 1; done" for url in urls)

    def _start(self, name):
        command = self._command(name, self._set_of(name)["template"]["spec"])
        return f"""
            ip netns add {name}
            ip link add {name} master pods up type veth peer name eth0 netns {name}
            ip -n {name} address add {self._addresses[name]}/24 dev eth0
            for link in lo eth0; do ip -n {name} link set $link up; done
            until ip netns exec {name} {command}; do sleep 1; done >{name}.log 2>&1 &
        """

    def _probes(self, name):
        (container,) = self._set_of(name)["template"]["spec"]["containers"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        probes = [probe["httpGet"] for key, probe in container.items() if key.endswith("Probe")]
        return [f"http://{self._addresses[name]}:{ports[probe['port']]}{probe['path']}" for probe in probes]

    def _set_of(self, name):
        return self._stored["StatefulSet", name.rpartition("-")[0]]["spec"]

    def _command(self, name, pod):
        """Also writes the pod's keys. Its container is named after its program."""
        (container,) = pod["containers"]
        root = self._folder / name
        (root / "keys").mkdir(parents=True)
        (secret,) = (volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume)
        for file, contents in self._stored["Secret", secret]["data"].items():
            (root / "keys" / file).write_bytes(base64.b64decode(contents))

        fields = {"metadata.name": name, "spec.nodeName": self._nodes.get(name), "requests.cpu": "2"}
        variables = dict(IMAGES.get(container["name"], {}))
        for source in container.get("envFrom", []):
            variables |= self._stored["ConfigMap", source["configMapRef"]["name"]]["data"]
        for each in container["env"]:
            if "value" in each:
                value = re.sub(r"\$\((\w+)\)", lambda earlier: variables[earlier[1]], each["value"])
            else:
                (source,) = each["valueFrom"].values()
                value = fields[source.get("fieldPath") or source["resource"]]
            variables[each["name"]] = value
        settings = [
            f"{key}={root if value.startswith('/') else ''}{value}" for key, value in variables.items()
        ]
        return shlex.join(["env", *settings, container["name"]])
