"""Each finding follows from a lab host's settings."""

import pytest

import zerortt as api
from tests.support.data import ROOT
from tests.support.isolation import need_namespace
from tests.support.running import jsonl, lab_of, listed, zerortt
from zerortt.lab.hosts import AUDIT_HOSTS, HOSTS, STUDY_HOSTS
from zerortt.scanners.audit.catalogue import KINDS

OTHERS = ("zero-rtt.test", "nginx-off.test", "no-ticket.test", "closed.test", "caddy.test", "shop.test", "partner.test")
FAST = ["--per-address", 0, "--timeout", 4]
# A host that raises it, and one that does not.
CASES = {
    "unreachable": ("closed.test", "sound.test"),
    "inconclusive": ("compresses.test", "sound.test"),
    "long-hint": ("caddy.test", "sound.test"),
    "stale-ticket-key": ("shop.test", "sound.test"),
    "shared-state": ("shop.test", "sound.test"),
    "ticket-not-honoured": ("nginx-off.test", "no-ticket.test"),
    "resumption-split": ("split.test", "dtls.test"),
    "no-resumption": ("nginx-off.test", "sound.test"),
    "no-tls13": ("legacy.test", "sound.test"),
    "no-early-data": ("sound.test", "zero-rtt.test"),
    "early-data": ("zero-rtt.test", "sound.test"),
    "no-tfo": ("caddy.test", "sound.test"),
    "no-quic": ("sound.test", "caddy.test"),
    "retry-every-time": ("no-ticket.test", "zero-rtt.test"),
    "amplification": ("amplifier.test", "caddy.test"),
    "old-version": ("legacy.test", "sound.test"),
    "broken-cipher": ("legacy.test", "nginx-off.test"),
    "no-aead": ("nginx-off.test", "sound.test"),
    "no-forward-secrecy": ("legacy.test", "dtls.test"),
    "small-dh-group": ("legacy.test", "dtls.test"),
    "compression": ("compresses.test", "legacy.test"),
    "no-extended-master-secret": ("unbound-sessions.test", "sound.test"),
    "no-secure-renegotiation": ("unbound-sessions.test", "sound.test"),
    "dtls-without-cookie": ("legacy.test", "dtls.test"),
}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    need_namespace()
    hosts = [*AUDIT_HOSTS, *(host for host in (*HOSTS, *STUDY_HOSTS) if host.name in OTHERS)]
    with lab_of(tmp_path_factory.mktemp("lab"), hosts) as lab:
        for host in hosts:
            listed(lab, host.name)
        yield lab


@pytest.fixture(scope="module")
def studied(servers, tmp_path_factory):
    db, common = tmp_path_factory.mktemp("audit") / "audit.db", ["--mechanisms", "tls13-psk", *FAST]
    zerortt("rotation", "shop.test", "--rounds", 3, "--every", 2, "--db", db, *common, lab=servers)
    zerortt("sharing", "shop.test", "partner.test", "sound.test", "--exhaustive", "--db", db, *common, lab=servers)
    return db


def audit(lab, db, *arguments, status=1):
    return jsonl(zerortt("audit", *arguments, "--db", db, "--format", "jsonl", *FAST, lab=lab, status=status))


@pytest.fixture(scope="module")
def findings(servers, studied):
    (policy := studied.with_name("strict.toml")).write_text('max-key-age = "1s"')
    return {
        (row["host"], row["finding"]): row for row in audit(servers, studied, servers.list_file, "--policy", policy)
    }


@pytest.mark.parametrize("finding", KINDS)
def test_one_host_raises_it_and_another_does_not(findings, finding):
    raises, spared = CASES[finding]
    assert all(findings[raises, finding][column] for column in ("severity", "evidence", "why", "fix"))
    assert (spared, finding) not in findings
    assert f"`{finding}`" in (ROOT / "docs" / "tracking.md").read_text()


def test_a_well_configured_host_is_clean_and_leaves_the_scans_tables_alone(servers, db):
    done = zerortt("audit", "sound.test", "--db", db, *FAST, lab=servers)
    assert done.stdout.splitlines()[0].endswith(": clean")
    assert set(api.load(db).findings.severity) == {"info"}
    assert api.load(db).tls13.empty
    audit(servers, db, "sound.test", "--fail-on", "info")


def test_one_backend_is_checked_alone(servers, db):
    address = servers.seats["split.test"].further[0]
    rows = audit(servers, db, f"split.test@{address}", status=0)
    assert {(row["host"], row["address"]) for row in rows} == {("split.test", address)}
    assert "NAME:PORT@IP" in zerortt("audit", "split.test@nowhere", "--db", db, status=2).stderr


def test_the_policy_sets_limits_and_waives_until_a_day(servers, studied, tmp_path):
    waiver = '[[waive]]\nfinding = "long-hint"\nhost = "sh*.test"\nreason = "ours"\nuntil = {}'
    (policy := tmp_path / "policy.toml").write_text(
        f'max_hint = "1m"\nown_domains = ["partner.test"]\n{waiver}'.format("2999-01-01")
    )
    rows = audit(servers, studied, "shop.test", "--policy", policy, status=0)
    assert [(row["finding"], row["waived"]) for row in rows if row["severity"] != "info"] == [("long-hint", "ours")]
    policy.write_text(policy.read_text().replace("2999", "2020"))
    audit(servers, studied, "shop.test", "--policy", policy)
    audit(servers, studied, "shop.test", "--policy", policy, "--fail-on", "high", status=0)
    audit(servers, studied, "sound.test", "--policy", ROOT / "configs" / "audit-policy.toml", status=0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("max_hints = 5", "the nearest is 'max_hint'"),
        ('[[waive]]\nfinding = "long"\nreason = "x"', "choose from"),
        ('[[waive]]\nfinding = "no-aead"', "reason is required"),
        ('[waive]\nfinding = "no-aead"', "[[waive]]"),
    ],
)
def test_a_bad_policy_names_the_cause(db, tmp_path, text, cause):
    (policy := tmp_path / "policy.toml").write_text(text)
    assert cause in zerortt("audit", "a.test", "--db", db, "--policy", policy, status=2).stderr
    assert not db.exists()
