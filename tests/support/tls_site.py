"""Serves a package index and a Git repository over TLS on loopback, and prints its port.

It fills the current directory. The arguments are the names on its certificate.
"""

import ssl
import subprocess
import sys
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PREPARE = """
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \\
    -addext "subjectAltName=$1" -keyout key.pem -out certificate.pem
git init repository && cd repository && echo hello >greeting && git add greeting
git -c user.name=test -c user.email=test@example.test commit -m greeting
git update-server-info
"""
WHEEL = {
    "greeter.py": "print('hello')",
    "greeter-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n",
    "greeter-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
    "greeter-1.dist-info/RECORD": "",
}


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


names = ",".join(f"DNS:{name}" for name in sys.argv[1:])
subprocess.run(["sh", "-ec", PREPARE, "sh", names], check=True, capture_output=True)
Path("simple/greeter").mkdir(parents=True)
with zipfile.ZipFile("simple/greeter/greeter-1-py3-none-any.whl", "w") as wheel:
    for name, text in WHEEL.items():
        wheel.writestr(name, text)

tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("certificate.pem", "key.pem")
server = ThreadingHTTPServer(("127.0.0.1", 0), Quiet)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
