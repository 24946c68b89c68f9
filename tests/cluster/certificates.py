"""A certificate that is its own authority."""

import subprocess

from tests.support import need


def certify(folder, address, name="server"):
    """The certificate's file and its key's."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = f"req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN={name}"
    files = ["-addext", f"subjectAltName=IP:{address}", "-out", certificate, "-keyout", key]
    subprocess.run([need("openssl"), *request.split(), *files], check=True, capture_output=True)
    key.chmod(0o600)
    return certificate, key
