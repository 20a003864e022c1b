"""Faust speaks Kafka through aiokafka, so librdkafka's security settings are translated for it."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import faust

from pairsift.schemas.errors import PairsiftError

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
UNTRANSLATED = ("ssl.keystore.location", "ssl.key.pem", "ssl.certificate.pem", "ssl.crl.location")


def credentials(settings: Mapping[str, str]) -> Any:
    protocol = settings.get("security.protocol", "").upper()
    context = _context(settings) if protocol.endswith("SSL") else None
    if not protocol.startswith("SASL"):
        return faust.SSLCredentials(context) if context else None
    if (mechanism := settings.get("sasl.mechanism", "").upper()) not in MECHANISMS:
        raise PairsiftError(f"The stats worker takes only the SASL mechanisms {', '.join(MECHANISMS)}.")
    username, password = settings.get("sasl.username"), settings.get("sasl.password")
    return faust.SASLCredentials(username=username, password=password, ssl_context=context, mechanism=mechanism)


def _context(settings: Mapping[str, str]) -> ssl.SSLContext:
    if refused := [name for name in UNTRANSLATED if name in settings]:
        raise PairsiftError(f"The stats worker cannot use {refused[0]}. It takes a certificate and a key as PEM files.")
    authority = settings.get("ssl.ca.location", "probe")  # librdkafka's word for the system's own.
    context = ssl.create_default_context(cadata=settings.get("ssl.ca.pem"), **_location(authority))
    is_verified = settings.get("enable.ssl.certificate.verification", "true").lower() not in ("false", "f", "0")
    context.check_hostname = is_verified and settings.get("ssl.endpoint.identification.algorithm", "").lower() != "none"
    context.verify_mode = ssl.CERT_REQUIRED if is_verified else ssl.CERT_NONE
    if certificate := settings.get("ssl.certificate.location"):
        context.load_cert_chain(certificate, settings.get("ssl.key.location"), settings.get("ssl.key.password", ""))
    return context


def _location(authority: str) -> dict[str, Any]:
    return {} if authority == "probe" else {"capath" if Path(authority).is_dir() else "cafile": authority}
