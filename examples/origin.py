"""Stands in for the outside world: a git server with `project/`, and an index with its one package."""

import os
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

PACKAGE = {
    "cents.py": "def show(cents):\n    return f'${cents // 100}.{cents % 100:02}'\n",
    "cents-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: cents\nVersion: 1.0\n",
    "cents-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "cents-1.0.dist-info/RECORD": "",
}


def make_repository(root: Path) -> None:
    env = {"PATH": os.environ["PATH"], "GIT_DIR": str(root / "shop.git")}
    git = partial(subprocess.check_call, cwd=Path(__file__).parent / "project", env=env)
    author = ["-c", "user.name=example", "-c", "user.email=example@example.com"]
    git(["git", "init", "--quiet", "--bare", "--initial-branch=main"])
    git(["git", "--work-tree=.", "add", "app.py", "test_app.py", "requirements.txt"])
    git(["git", "--work-tree=.", *author, "commit", "--quiet", "--message=Open the shop"])
    git(["git", "update-server-info"])


def make_index(root: Path) -> None:
    (root / "cents").mkdir()
    with ZipFile(root / "cents/cents-1.0-py3-none-any.whl", "w") as wheel:
        for name, text in PACKAGE.items():
            wheel.writestr(name, text)


def serve(root: str, host: str, port: int) -> None:
    server = ThreadingHTTPServer((host, port), partial(SimpleHTTPRequestHandler, directory=root))
    threading.Thread(target=server.serve_forever, daemon=True).start()


if __name__ == "__main__":
    # Not 127.0.0.1, which in a sandbox is the sandbox itself.
    host = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.2"
    with TemporaryDirectory() as repositories, TemporaryDirectory() as packages:
        make_repository(Path(repositories))
        make_index(Path(packages))
        serve(repositories, host, 8001)
        serve(packages, host, 8002)
        print(f"Serving on {host}. Press Enter to stop.", flush=True)
        sys.stdin.readline()
