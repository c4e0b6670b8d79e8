"""A command for sh with which other people's clients repeat a scan's tests.

What is stored may come from a stranger. So it enters the command only once it has passed as a name, an address or a
port, and then only quoted.
"""

import shlex
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from zerortt.analysis.explain.document import Line, Section
from zerortt.analysis.explain.verdicts import TESTS, ProbeResult, Test
from zerortt.analysis.explain.words import endpoint
from zerortt.model import Status
from zerortt.readers.names import BadValue, parse_address, parse_name
from zerortt.store.probetables import WhyNot

# Enough for a pool of eight random servers. Against servers that take turns, one credential serves for all tries.
_TRIES_AT_POOL = 40
_CREDENTIALS_AT_POOL = 8

_OPENING = r"""(
folder=$(mktemp -d) && cd "$folder" || exit
trap 'rm -r "$folder"' EXIT
has() { grep -Eaq "$1" out; }
answered() { has '^(New|Reused), (TLS|SSL)|QUIC handshake has completed|^HTTP/' && ! has 'SSL alert number'; }
check() {
  result=unknown lost=0
  for credential in $(seq "$2"); do
    rm -f session token
    obtain || { answered && [ "$result" = unknown ] && result='no, nothing was issued'; sleep 0.2; continue; }
    case $result in *issued) result=unknown ;; esac
    for try in $(seq "$3"); do
      present && { echo "$1: yes, at try $try"; return; }
      if answered; then result='no, it was refused'; elif [ $((lost += 1)) = 3 ]; then result=unknown; break 2; fi
      sleep 0.2
    done
  done
  echo "$1: $result"
}"""
_HTTP1 = r"'HEAD / HTTP/1.1\r\nHost: %s\r\nConnection: close\r\n\r\n'"
# The preface, SETTINGS and GOAWAY (RFC 9113, 3.4, 6.5 and 6.8).
_HTTP2 = r"'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0\0\0\10\7\0\0\0\0\0\0\0\0\0\0\0\0\0'"
_VERSIONS = {
    "tls12": "-min_protocol TLSv1 -max_protocol TLSv1.2",
    "tls13": "-min_protocol TLSv1.3",
}
_TICKET = "openssl sess_id -in session -noout -text >ticket 2>&1 && grep -q 'hint: [1-9]' ticket"
_QUIC_TICKET = "client --session-file session --tp-file parameters; [ -s session ]"
_QUIC_RESUME = "cp session copy; client --session-file copy --tp-file parameters --exit-on-all-streams-close"
_QUIC_RESUMED = "Parsing extension 'Pre Shared Key/41'"
_QUIC_EARLY = "Parsing extension 'Early Data/42'"


class _Recipe(NamedTuple):
    """Two lists of commands that succeed if a credential was issued and honoured, and the sign of the latter."""

    obtain: str
    present: str
    sign: str


_RECIPES = {
    "tfo": _Recipe(
        "client; answered",
        "client; has '^TcpExtTCPFastOpenActive '",
        "After a second curl --tcp-fastopen, nstat shows TcpExtTCPFastOpenActive. It counts the whole machine's"
        " connections, and cannot tell a refused cookie from none.",
    ),
    "tls12-ticket": _Recipe(
        "client -sess_out session; has 'session ticket:'",
        "client -sess_in session; has '^Reused'",
        'openssl s_client prints "TLS session ticket:", and then with -sess_in "Reused", not "New".',
    ),
    "tls12-id": _Recipe(
        "client -no_ticket -sess_out session; has 'Session-ID: [0-9A-F]' && [ -s session ]",
        "client -no_ticket -sess_in session; has '^Reused'",
        'openssl s_client -no_ticket -sess_in prints "Reused", not "New".',
    ),
    "tls13-psk": _Recipe(
        f"client -sess_out session; {_TICKET}",
        "client -sess_in session; has '^Reused'",
        'openssl s_client -sess_in prints "Reused", not "New".',
    ),
    "tls13-0rtt": _Recipe(
        f"client -sess_out session; {_TICKET} && grep -q 'Early Data: [1-9]' ticket",
        "client -sess_in session -early_data request; has '^Early data was accepted'",
        'openssl s_client -early_data prints "Early data was accepted".',
    ),
    "quic-psk": _Recipe(
        _QUIC_TICKET,
        f'{_QUIC_RESUME} --disable-early-data; has "{_QUIC_RESUMED}" && answered',
        f'gtlsclient, given its session file, logs "{_QUIC_RESUMED}".',
    ),
    "quic-0rtt": _Recipe(
        _QUIC_TICKET,
        f'{_QUIC_RESUME}; has "{_QUIC_EARLY}" && answered',
        f'gtlsclient, given its session file and transport parameters, logs "{_QUIC_EARLY}".',
    ),
    "quic-token": _Recipe(
        "client --token-file token; [ -s token ]",
        "cp token copy; client --token-file copy; has 'not read token' && : >out; answered && ! has type=Retry",
        'gtlsclient, given its token file, receives no packet of "type=Retry". Debian 12\'s cannot read that file back,'
        " and gives unknown.",
    ),
}
_OTHER_TLS = "client -min_protocol TLSv1 -max_protocol TLSv1.3; answered"
_NOT_SPOKEN = {
    "tls12": f"has 'SSL alert number|unsupported protocol' && {{ {_OTHER_TLS}; }}",
    "tls13": f"has 'SSL alert number|unsupported protocol' && {{ {_OTHER_TLS}; }}",
    "quic": "has 'type=VN|CRYPTO_ERROR.0x178'",  # other versions only, or no h3 (RFC 9001, 8.1)
}
_SPOKEN = {
    "tls12": 'openssl s_client prints "New" with a cipher. A no is an alert, while another version works.',
    "tls13": 'openssl s_client prints "New, TLSv1.3". A no is an alert, while another version works.',
    "quic": 'gtlsclient prints "QUIC handshake has completed".',
}
_HOW = (
    "Paste the command below into sh. It contacts the host, and prints yes, no or unknown for each test, which is"
    " unknown also if the client is not installed. It looks for these signs of a yes."
)


def repetition(results: Sequence[ProbeResult]) -> tuple[list[Section], str]:
    """Return a section on what the command looks for, and the command. Both are empty if nothing can be tested."""
    signs, lines = {"": _HOW}, [_OPENING]
    place = None
    only_h2 = {result.listener for result in results if result.row.get("alpn") == "h2"}
    # An opt-out may have come between two probes of a target.
    forbidden = {(each.run.run, each.row["target"]) for each in results if each.row["status"] == Status.BLOCKED}
    for result in results:
        if (result.run.run, result.row["target"]) in forbidden or not (found := _place_of(result)):
            continue
        if found != place:
            name, address, port = place = found
            lines.append(f"echo {shlex.quote(f'{name or address} at {endpoint(address, port)}')}")
        lines += _client(result, *found, is_h2=result.listener in only_h2)
        for subject, sign, commands in _checks(result):
            signs[subject] = sign
            lines += commands
    if place is None:
        return [], ""
    section = Section("repeat", "Repeat it with other clients", [Line(key, "", sign) for key, sign in signs.items()])
    return [section], "\n".join([*lines, ")"])


def _place_of(result: ProbeResult) -> tuple[str | None, str, int] | None:
    """Return the name, address and port of the tests, or None if they are missing or malformed."""
    (address, port), name = result.listener, result.row["name"]
    if address is None:
        return None
    if name is None and not _is_well_formed(None, result.row["address"] or ""):  # It stands for the name in the URL.
        return None
    are_numbers = isinstance(port, int) and isinstance(result.row["port"], int)
    return (name, address, port) if are_numbers and _is_well_formed(name, address) else None


@lru_cache(maxsize=8)
def _is_well_formed(name: str | None, address: str) -> bool:
    try:
        return bool(parse_address(address) == address and (name is None or parse_name(name) == name))
    except BadValue:
        return False


def _client(result: ProbeResult, name: str | None, address: str, port: int, *, is_h2: bool) -> Iterator[str]:
    """Yield the definition of `client`, which connects once and leaves what it printed in the file `out`."""
    row, quote = result.row, shlex.quote
    authority = endpoint(name or row["address"], row["port"]).removesuffix(":443")
    url, peer = quote(f"https://{authority}/"), endpoint(address, port)
    if result.table == "tfo":
        curl = f"curl -q -gskI -m 10 --noproxy '*' --tcp-fastopen --connect-to {quote(f'::{peer}')} {url}"
        count = "NSTAT_HISTORY=counts nstat"
        yield f"client() {{ {{ {count} -n && {curl} && {count} TcpExtTCPFastOpenActive; }} >out 2>&1 </dev/null; }}"
    elif result.table == "quic":
        options = f" {quote(f'--sni={name}')}" * bool(name) + " -v 0x6b3343cf" * (row["version"] == "v2")
        yield (
            f'client() {{ GNUTLS_DEBUG_LEVEL=4 timeout 10 gtlsclient --timeout=1s -m HEAD{options} "$@" \\\n'
            f"  {quote(address)} {port} {url} >out 2>&1 </dev/null; }}"
        )
    else:
        # Without a request, an HTTP/2 server may never close the connection. The timeout ends it.
        yield f"printf {_HTTP2} >request" if is_h2 else f"printf {_HTTP1} {quote(authority)} >request"
        yield (
            f"client() {{ timeout {3 if is_h2 else 10} openssl s_client -connect {quote(peer)}"
            f" {f'-servername {quote(name)}' if name else '-noservername'} -alpn {'h2' if is_h2 else 'http/1.1'} \\\n"
            f"  {_VERSIONS[result.table]} -cipher DEFAULT:@SECLEVEL=0 -legacy_server_connect \\\n"
            '  -no-CAfile -no-CApath -ign_eof "$@" <request >out 2>&1; }'
        )


def _checks(result: ProbeResult) -> Iterator[tuple[str, str, list[str]]]:
    """Yield each test's subject, the sign of a yes, and its lines of the command."""
    table, row = result.table, result.row
    if table != "tfo" and not row["supported"]:
        choice = f"if answered; then result=yes; elif {_NOT_SPOKEN[table]}; then result=no; else result=unknown; fi"
        yield f"{table}.supported", _SPOKEN[table], ["client", choice, f'echo "{table}.supported: $result"']
        return
    for test in TESTS[table]:
        if test.mechanism != "quic-token" or row["retry"]:
            (obtain, present, sign), subject = _RECIPES[test.mechanism], f"{table}.{test.column}"
            check = "check {} {} {}".format(subject, *_limits(result, test))
            yield subject, sign, [f"obtain() {{ {obtain}; }}", f"present() {{ {present}; }}", check]


def _limits(result: ProbeResult, test: Test) -> tuple[int, int]:
    """Return how many credentials to obtain at most, and how often to present each.

    A success ends the tries, so generous limits cost nothing where the verdict is yes. A no gets what the scan made.
    """
    row = result.row
    made = count if isinstance(count := row[f"{test.prefix}presentations"], int) else 0
    credentials = _CREDENTIALS_AT_POOL if row["pool_seen"] else 1
    if row[test.column]:
        return credentials, max(made, _TRIES_AT_POOL)
    if result.why_not(test) in (WhyNot.NOTHING_ISSUED, WhyNot.NO_PROTOCOL):
        return credentials, 1
    return 1, max(made, _TRIES_AT_POOL if row["pool_seen"] else 2)
