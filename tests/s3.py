"""A real S3 server on loopback, with the bucket `crawl`."""

import json
import os
import subprocess
from contextlib import contextmanager

import obstore
import pytest
import requests

from tests.support import eventually, free_ports, program, started


def log_in(patch, port):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        patch.delenv(name)
    variables = {"ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "hunter2", "ENDPOINT_URL": f"http://127.0.0.1:{port}"}
    for name, value in (variables | {"ALLOW_HTTP": "true", "EC2_METADATA_DISABLED": "true"}).items():
        patch.setenv(f"AWS_{name}", value)


@contextmanager
def s3_server(folder):
    names = [f"{n}.port{g}" for n in ("s3", "master", "volume", "filer") for g in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    user = {
        "name": "u",
        "credentials": [{"accessKey": "id", "secretKey": "hunter2"}],
        "actions": ["Admin", "Read", "Write"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    flags = "server -s3 -dir=. -ip=127.0.0.1 -s3.config=s3.json -s3.port.iceberg=0 -master.volumeSizeLimitMB=64"
    command = [
        program("weed"),
        *flags.split(),
        "-master.telemetry=false",
        *(f"-{n}={port}" for n, port in ports.items()),
    ]
    with started(command, cwd=folder, stderr=subprocess.DEVNULL) as server, pytest.MonkeyPatch.context() as patch:
        log_in(patch, ports["s3.port"])
        bucket = obstore.store.S3Store("crawl")

        def is_up():
            try:
                requests.post(f"http://127.0.0.1:{ports['filer.port']}/buckets/crawl/", timeout=5)
                return bucket.put("secret.jpg", b"secret")
            except (requests.RequestException, obstore.exceptions.BaseError):
                return False

        eventually(is_up)
        yield server, bucket
