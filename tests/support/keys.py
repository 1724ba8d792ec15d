"""A cluster's keys, as psctl keygen writes them."""

import re

from support.programs import run

ROLES = ("reader", "worker", "admin")


class Keys:
    """Makes a new set in `folder`. keys["worker"] is the path of that key's file."""

    def __init__(self, psctl, folder):
        self._psctl = psctl
        self.folder = folder
        self.authorized = folder / "authorized_keys"
        self.owner_flags = ("--key-file", str(self["owner"]), "--authorized-keys", str(self.authorized))
        self._keygen()

    def __getitem__(self, name):
        return self.folder / f"{name}.key"

    def add(self, name, role):
        self._keygen("--add", name, "--role", role)
        return self[name]

    def secret(self, name):
        return re.search(r"^secret (\w+)$", self[name].read_text(), re.MULTILINE)[1]

    def public(self, name):
        return re.search(r"^# (\w{64})$", self[name].read_text(), re.MULTILINE)[1]

    def authorize(self, **roles):
        """Replaces the list, as in authorize(alice="admin")."""
        self.authorized.write_text("".join(f"{r} {self.public(name)} {name}\n" for name, r in roles.items()))

    def _keygen(self, *words):
        result = run(self._psctl, "keygen", self.folder, *words)
        assert result.returncode == 0, result.stderr
