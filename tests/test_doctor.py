"""`zerortt doctor` names what is wrong with the network that a study would run from."""

from tests.support.link import link
from tests.support.running import jsonl, list_entry, zerortt


def test_the_doctor_tells_a_valid_certificate_from_an_intercepted_one(lab):
    def checks(*hosts):
        done = zerortt(
            "doctor", *(list_entry(lab, host) for host in hosts), "--format", "jsonl", "--timeout", 1, lab=lab
        )
        return {check["check"]: check["result"] for check in jsonl(done)}

    assert checks()["network tls"] == "unknown"
    assert checks("self-signed.test")["network tls"] == "problem"
    assert checks("self-signed.test", "resumes.test")["network tls"] == "ok"
    assert checks("closed.test")["network udp"] == "unknown"
    assert checks("resumes.test")["network udp"] == "problem"
    assert checks("resumes.test", "zero-rtt.test")["network udp"] == "ok"


def test_the_doctor_notices_a_network_that_strips_tfo():
    with link(middlebox="strip") as wire:
        checks = jsonl(zerortt("doctor", wire.address[4], *wire.allow, "--timeout", 1, "--format", "jsonl"))
    assert {check["check"]: check["result"] for check in checks}["network tfo"] == "problem"
