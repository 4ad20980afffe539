import subprocess

from tests.support.needs import need_program


def make_certificate(folder):
    need_program("openssl")
    certificate, key = folder / "tls.crt", folder / "tls.key"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    files = ["-out", certificate, "-keyout", key]
    subprocess.run(
        [*request.split(), "-addext", "subjectAltName=IP:127.0.0.1", *files], check=True, stderr=-3
    )
    return certificate, key
