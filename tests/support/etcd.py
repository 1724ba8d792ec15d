"""A real etcd, from PATH, whose members a test can kill and start again."""

import contextlib
import json
import ssl
import subprocess
import urllib.request

from support.counts import PATIENCE
from support.programs import reserved_address, run
from support.waiting import wait_until


class Certificates:
    """Makes an authority in `folder`, and one certificate that etcd at `hosts` and its clients both show."""

    def __init__(self, folder, hosts=("127.0.0.1",)):
        folder.mkdir()
        self.authority, self.certificate, self.key = folder / "ca.crt", folder / "tls.crt", folder / "tls.key"
        self._make(self.authority, folder / "ca.key", "-subj", "/O=authority")
        self._make(
            *(self.certificate, self.key, "-subj", "/O=tests"),
            *("-CA", self.authority, "-CAkey", folder / "ca.key"),
            *("-addext", "basicConstraints=CA:FALSE"),
            # etcd's JSON gateway dials its own member, which it may do on loopback.
            *("-addext", "subjectAltName=" + ",".join(f"IP:{host}" for host in {"127.0.0.1", *hosts})),
        )
        self.psd_flags = (
            "--etcd-ca",
            self.authority,
            "--etcd-cert",
            self.certificate,
            "--etcd-key",
            self.key,
        )
        self.etcd_flags = (
            *("--client-cert-auth", "--trusted-ca-file", self.authority),
            *("--cert-file", self.certificate, "--key-file", self.key),
        )

    def context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.authority)
        context.load_cert_chain(self.certificate, self.key)
        return context

    @staticmethod
    def _make(certificate, key, *flags):
        new_key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key)
        result = run("openssl", "req", "-x509", "-days", "2", *new_key, "-out", certificate, *flags)
        assert result.returncode == 0, result.stderr


class Member:
    """One etcd process. `peers` has every member's address for the others, by name."""

    def __init__(self, name, address, peers, folder, certificates=None, prefix=()):
        self.url = f"{'https' if certificates else 'http'}://{address}"
        self._log = folder / f"{name}.log"
        self._command = [
            *(*prefix, "etcd", "--name", name, "--data-dir", folder / name),
            *("--listen-client-urls", self.url, "--advertise-client-urls", self.url),
            *("--listen-peer-urls", f"http://{peers[name]}"),
            *("--initial-advertise-peer-urls", f"http://{peers[name]}"),
            *("--initial-cluster", ",".join(f"{peer}=http://{at}" for peer, at in peers.items())),
            *(certificates.etcd_flags if certificates else ()),
        ]
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=certificates and certificates.context()),
        )
        self._process = None

    def launch(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)

    def kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def serves(self):
        """A read needs a leader with a majority."""
        assert self._process.poll() is None, f"etcd has ended:\n{self._log.read_text()[-2000:]}"
        return self._ask("kv/range", key="AA==") is not None

    def leads(self):
        status = self._ask("maintenance/status")
        return status is not None and status.get("leader") == status["header"]["member_id"]

    def _ask(self, path, **request):
        with (
            contextlib.suppress(OSError),
            self._opener.open(f"{self.url}/v3/{path}", json.dumps(request).encode(), timeout=1) as response,
        ):
            return json.load(response)
        return None


class Etcd:
    """It serves within a `with` block."""

    def __init__(self, members):
        self.members = members
        self.urls = ",".join(member.url for member in members)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            for member in self.members:
                stack.callback(member.kill)
            self._start(self.members)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def leader(self):
        return wait_until(lambda: next((each for each in self.members if each.leads()), None), PATIENCE)

    @contextlib.contextmanager
    def killed(self, members=None):
        """These members, or all, are dead for the block."""
        members = members or self.members
        for member in members:
            member.kill()
        yield
        self._start(members)

    def _start(self, members):
        for member in members:
            member.launch()
        wait_until(lambda: all(member.serves() for member in self.members), PATIENCE)


@contextlib.contextmanager
def etcd_on_loopback(folder, certificates=None):
    """An Etcd of one member, with its data and its log in `folder`."""
    with (
        reserved_address() as address,
        reserved_address() as peer_address,
        Etcd([Member("etcd", address, {"etcd": peer_address}, folder, certificates)]) as etcd,
    ):
        yield etcd
