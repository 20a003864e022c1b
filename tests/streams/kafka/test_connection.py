import pytest

from pairsift.schemas.errors import PairsiftError
from pairsift.streams.kafka.cluster import Cluster
from pairsift.streams.kafka.connection import read_connection


def test_a_flag_beats_a_variable_which_beats_a_file_and_a_login_implies_tls(tmp_path):
    file = tmp_path / "client.properties"
    file.write_text(
        "\ufeff# Mine\r\n\r\nSASL.Mechanisms = PLAIN\r\nsasl.username: a\r\nsasl.password=p=#1\r\nacks=all\r\n"
    )
    variables = {"PAIRSIFT_KAFKA_SASL_USERNAME": "b", "PAIRSIFT_KAFKA_CLIENT_ID": "b", "PAIRSIFT_KAFKA_PORT": "tcp://x"}
    connection = read_connection(["client.id=c", str(file)], variables)
    assert connection.settings == {
        "sasl.mechanism": "PLAIN",
        "sasl.username": "b",
        "sasl.password": "p=#1",
        "client.id": "c",
        "security.protocol": "SASL_SSL",
    }
    assert "p=#1" not in repr(Cluster("127.0.0.1:1", "p.", connection))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("isolation.level=read_uncommitted", "isolation.level is pairsift's own"),
        ("request.required.acks=0", "acks is pairsift's own"),
        ("sasl.username=a", "sasl.mechanism is missing"),
        ("hunter2==", "line 1 is not NAME=VALUE"),
        ("sasl.pasword=hunter2", 'No such configuration property: "sasl.pasword"'),
        ('sasl.jaas.config=x required password="hunter2";', "JAAS"),
    ],
)
def test_a_wrong_setting_is_named_and_its_value_is_not(tmp_path, line, message):
    (file := tmp_path / "client.properties").write_text(line)
    with pytest.raises(PairsiftError, match=message) as caught:
        Cluster("127.0.0.1:1", "p.", read_connection([str(file)], {})).admin()
    assert "hunter2" not in str(caught.value)


def test_a_password_may_be_longer_than_a_file_name():
    assert read_connection([f"ssl.key.password={'x' * 5000}"], {}).settings["ssl.key.password"] == "x" * 5000
