"""Logs in with kafka-python. ../../security/doc.go describes the input and the output."""

import io
import json
import logging
import sys
import time

from kafka import KafkaProducer
from kafka.errors import KafkaError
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
        bootstrap_timeout_ms=2000,
        max_block_ms=attempt["patienceMs"],
    )
    try:
        producer.send(attempt["topic"], attempt["name"].encode()).get()
    finally:
        producer.close()


def outcome(attempt):
    # The client retries a refused login until it times out, and gives the reason only in its log.
    log = io.StringIO()
    logging.basicConfig(stream=log, level=logging.WARNING, force=True)
    deadline = time.monotonic() + attempt["patienceMs"] / 1000
    while True:
        try:
            write(attempt)
            return "ok"
        except KafkaError as error:
            report = f"{error!r} {log.getvalue()!r}"
            refused = "AuthenticationFailed" in report or "AuthorizationFailed" in report
            if refused or time.monotonic() > deadline:
                return report


for attempt in json.load(sys.stdin):
    print(attempt["name"], outcome(attempt), sep="\t")
