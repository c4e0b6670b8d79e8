"""Cipher suites before TLS 1.3, grouped by weakness. Those that need a PSK or a DH or DSA certificate are omitted."""


def _codes(numbers: str) -> tuple[int, ...]:
    return tuple(int(number, 16) for number in numbers.split())


_ECDHE_AEAD = _codes("C02B C02F C02C C030 CCA9 CCA8 C05C C05D C060 C061 C086 C087 C08A C08B C0AC C0AD C0AE C0AF")
_ECDHE_CBC = _codes("C023 C027 C024 C028 C009 C013 C00A C014 C048 C049 C04C C04D C072 C073 C076 C077")
_DHE_AEAD = _codes("009E 009F CCAA C052 C053 C07C C07D C09E C09F C0A2 C0A3")
_DHE_CBC = _codes("0067 006B 0033 0039 0045 0088 009A 00BE 00C4 C044 C045")
_RSA_AEAD = _codes("009C 009D C050 C051 C07A C07B C09C C09D C0A0 C0A1")
_RSA_CBC = _codes("003C 003D 002F 0035 0041 0084 0096 00BA 00C0 C03C C03D")
_ECDH_AEAD = _codes("C02D C02E C031 C032 C05E C05F C062 C063 C088 C089 C08C C08D")
_ECDH_CBC = _codes("C004 C005 C00E C00F C025 C026 C029 C02A C04A C04B C04E C04F C074 C075 C078 C079")

BROKEN = {
    code: weakness
    for weakness, numbers in {
        "no encryption": "0001 0002 003B C001 C006 C00B C010 C015",
        "export strength": "0003 0006 0008 0014 0017 0019",
        "RC4": "0004 0005 C002 C007 C00C C011",
        "64-bit blocks": "0007 0009 000A 0015 0016 C003 C008 C00D C012",
        "no authentication": "0018 001A 001B 0034 003A 0046 006C 006D 0089 009B 00A6 00A7 00BF 00C5"
        " C016 C017 C018 C019 C046 C047 C05A C05B C084 C085",
    }.items()
    for code in _codes(numbers)
}
WITHOUT_AEAD = (*_ECDHE_CBC, *_DHE_CBC, *_RSA_CBC, *_ECDH_CBC)
WITHOUT_FORWARD_SECRECY = (*_RSA_AEAD, *_RSA_CBC, *_ECDH_AEAD, *_ECDH_CBC, *_codes("000A 0005 0004"))
FINITE_FIELD = (*_DHE_AEAD, *_DHE_CBC, *_codes("0016 0015 0014"))
# Some old servers read only a hello's first suites, so the common ones lead.
EVERY_SUITE = tuple(
    dict.fromkeys((*_ECDHE_AEAD, *_ECDHE_CBC, *_RSA_AEAD, *_RSA_CBC, *FINITE_FIELD, *BROKEN, *_ECDH_AEAD, *_ECDH_CBC))
)
