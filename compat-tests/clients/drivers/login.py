"""Logs in with kafka-python. ../../security/doc.go describes the input and the output."""

import json
import sys

from kafka import KafkaProducer
from kafka.net.sasl.oauth import AbstractTokenProvider


class FixedToken(AbstractTokenProvider):
    def __init__(self, value):
        self.value = value

    def token(self):
        return self.value


def write(attempt):
    producer = KafkaProducer(
        bootstrap_servers=attempt["address"],
        security_protocol="SASL_SSL" if attempt["mechanism"] else "SSL",
        ssl_cafile=attempt["authority"],
        ssl_certfile=attempt["keystore"] or None,
        sasl_mechanism=attempt["mechanism"] or None,
        sasl_plain_username=attempt["user"],
        sasl_plain_password=attempt["secret"],
        sasl_oauth_token_provider=FixedToken(attempt["secret"]),
        bootstrap_timeout_ms=attempt["patienceMs"],
        max_block_ms=attempt["patienceMs"],
    )
    try:
        producer.send(attempt["topic"], attempt["name"].encode()).get()
    finally:
        producer.close()


for attempt in json.load(sys.stdin):
    try:
        write(attempt)
        outcome = "ok"
    except Exception as error:
        outcome = repr(error)
    print(attempt["name"], outcome, sep="\t")
