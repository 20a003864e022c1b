"""Keeps the machine's other users out of a private broker: a password on its ports, and a closed folder."""

import logging
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pairsift.streams.kafka.connection import SERVERS, Connection

log = logging.getLogger(__name__)

CLIENT_FILE = "client.properties"  # The address and the login of a running broker, in the form that --kafka takes.
USER = "pairsift"
# Every user can read a process's command line, but only its owner can read its environment.
PASSWORD_VARIABLE = "EMBEDDED_BROKER_PASSWORD"

_PASSWORD = f"${{env:{PASSWORD_VARIABLE}}}"
# The broker logs in to its own controller as `username`, and admits each `user_NAME`.
_JAAS = (
    "org.apache.kafka.common.security.plain.PlainLoginModule required "
    f'username="{USER}" password="{_PASSWORD}" user_{USER}="{_PASSWORD}";'
)
# A controller cannot use SCRAM. PLAIN sends the password as it is, but it never leaves loopback.
BROKER_SETTINGS = {
    "config.providers": "env",
    "config.providers.env.class": "org.apache.kafka.common.config.provider.EnvVarConfigProvider",
    "listener.security.protocol.map": "SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
    "security.inter.broker.protocol": "SASL_PLAINTEXT",
    "sasl.enabled.mechanisms": "PLAIN",
    "sasl.mechanism.inter.broker.protocol": "PLAIN",
    "sasl.mechanism.controller.protocol": "PLAIN",
    "listener.name.sasl_plaintext.plain.sasl.jaas.config": _JAAS,
    "listener.name.controller.plain.sasl.jaas.config": _JAAS,
}


@contextmanager
def new_login(data: Path, address: str) -> Iterator[Connection]:
    """Closes `data` to other users and makes up a password. While the block runs, CLIENT_FILE there holds it."""
    settings = {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.username": USER,
        "sasl.password": secrets.token_hex(32),
    }
    file = data / CLIENT_FILE
    is_closed = _close_to_others(data)
    file.unlink(missing_ok=True)  # A broker that was killed has left its file behind.
    if is_closed:
        file.touch(0o600, exist_ok=False)
        file.write_text("".join(f"{name}={value}\n" for name, value in {SERVERS: address, **settings}.items()))
    else:
        log.warning("%s cannot be closed to other users, so they may be able to read its topics' files.", data)
    try:
        yield Connection(settings)
    finally:
        file.unlink(missing_ok=True)


def _close_to_others(folder: Path) -> bool:
    """Returns False on a file system without permissions, such as FAT, which refuses or ignores the change."""
    with suppress(OSError):
        folder.chmod(stat.S_IRWXU)
    return not folder.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)
