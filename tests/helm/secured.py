"""The real broker with TLS, SASL and just the ACLs of the chart's Strimzi user."""

import re
from contextlib import contextmanager

import trustme
import yaml
from confluent_kafka import admin
from cryptography.hazmat.primitives import serialization as s

from pairsift.streams.embedded.broker import NO_FLUSH, embedded_broker
from pairsift.streams.kafka.cluster import Cluster
from tests.helm.chart import CHART
from tests.support import free_ports

PASSWORD = "hunter2-p@ss"
MODULE = "org.apache.kafka.common.security"
RESOURCES = {"topic": "TOPIC", "group": "GROUP", "transactionalId": "TRANSACTIONAL_ID"}


@contextmanager
def secured_broker(folder):
    """Gives its address, and its authority's certificate."""
    authority, (port,) = trustme.CA(), free_ports(1)
    certificate = authority.issue_cert("127.0.0.1")
    key = s.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.PKCS8, s.NoEncryption())
    (folder / "broker.pem").write_bytes(pkcs8 + certificate.cert_chain_pems[0].bytes())
    jaas = "listener.name.sasl_ssl.{}.sasl.jaas.config".format
    settings = {
        **dict.fromkeys(("listeners", "advertised.listeners"), f"SASL_SSL://127.0.0.1:{port}"),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": "broker.pem",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        jaas("plain"): f'{MODULE}.plain.PlainLoginModule required user_pairsift="{PASSWORD}";',
        jaas("scram-sha-512"): f"{MODULE}.scram.ScramLoginModule required;",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",  # On the plain listener, which only this function uses.
    }
    with embedded_broker(folder, settings=settings | NO_FLUSH) as broker:
        client = Cluster(broker.address).admin()
        scram = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        answers = client.alter_user_scram_credentials(
            [admin.UserScramCredentialUpsertion("pairsift", scram, PASSWORD.encode())]
        )
        rules = yaml.safe_load((CHART / "examples/strimzi-user.yaml").read_text())["spec"]["authorization"]["acls"]
        acls = [
            admin.AclBinding(
                RESOURCES[rule["resource"]["type"]],
                rule["resource"]["name"],
                "PREFIXED",
                "User:pairsift",
                "*",
                re.sub("(?<=.)(?=[A-Z])", "_", operation),
                "ALLOW",
            )
            for rule in rules
            for operation in rule["operations"]
        ]
        for answer in [*answers.values(), *client.create_acls(acls).values()]:
            answer.result()
        yield f"127.0.0.1:{port}", authority.cert_pem.bytes().decode()
