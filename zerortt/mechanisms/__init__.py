"""The shortcuts. Each can obtain a credential from an endpoint and present one to an endpoint."""
