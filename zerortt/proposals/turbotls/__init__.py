"""TurboTLS (Aguilar-Melchor et al.): the first TLS flights cross UDP while TCP connects."""
