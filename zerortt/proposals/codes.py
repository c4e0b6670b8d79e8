"""Experimental code points. None is registered, and all lie in ranges for private or provisional use."""

FOP_COOKIE = 0xFF30  # TLS extension
RESUMPTION_ACROSS_SNI = 0xFF31  # TLS extension
VALIDATION_GROUP = 0x5A5A01  # QUIC transport parameter
EXTERNAL_TOKEN = 0x5A5A02  # QUIC frame, and the transport parameter that asks for it
QUICTOKEN = 65330  # DNS record type
TURBOTLS_KEY = 65330  # key in an HTTPS record
