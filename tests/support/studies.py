"""Every study with quick settings, and a resolver whose records a test can change."""

import dns.message
import dns.rcode
import dns.rrset

from tests.support.isolation import need_program
from zerortt.lab.nameserver import DnsFrontend

PSK = ["--mechanisms", "tls13-psk"]
# For each study: its options, and the table with a row for what it found at each host.
QUICK = {
    "scan": (["--probes", "tfo,tls"], "tls13"),
    "churn": ([*PSK, "--rounds", 1], "churn"),
    "rotation": ([*PSK, "--rounds", 1], "presentations"),
    "lifetime": ([*PSK, "--delays", 1], "presentations"),
    "sharing": (PSK, "traits"),
    "audit": (["--fail-on", "never", "--ip", 4], "findings"),
    "crawl": (["--settle", "0.2s", "--page-timeout", 15], "pages"),
}


def quick(study):
    if study == "crawl":
        need_program("chromium")
    return [study, *QUICK[study][0], "--per-address", 0]


class Records(dict):
    """A resolver's records: for each name, addresses or the name that it is an alias of. `fail` gives SERVFAIL."""

    def fail(self, name):
        return False

    def __call__(self, query):
        response = dns.message.make_response(query, recursion_available=True)
        name = query.question[0].name.to_text(omit_final_dot=True)
        while isinstance(self.get(name), str):
            response.answer.append(dns.rrset.from_text(f"{name}.", 60, "IN", "CNAME", f"{self[name]}."))
            name = self[name]
        if self.fail(name):
            response.set_rcode(dns.rcode.SERVFAIL)
        elif name not in self:
            response.set_rcode(dns.rcode.NXDOMAIN)
        elif query.question[0].rdtype == dns.rdatatype.A:
            # One set for each, since the records of a set are shuffled.
            response.answer += [dns.rrset.from_text(f"{name}.", 60, "IN", "A", address) for address in self[name]]
        return response


def own_resolver(lab):
    """Start a resolver and return its records, which also carry its `address` and the `option` that selects it."""
    records = Records()
    records.address = lab.allocator.address()
    records.option = ["--resolver", records.address]
    lab.launcher.embedded.serve_udp(records.address, 53, DnsFrontend(records).on_datagram)
    return records
