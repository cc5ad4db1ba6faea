"""An agent's work, with a script in place of the model: clone, install, edit, test, serve, fetch."""

import argparse
import sys
from pathlib import Path

from leasebox import Sandbox


def work(repository: str, index: str, results: Path) -> None:
    with Sandbox(sandbox_class="online") as box:
        print(box.run("echo interfaces: $(ls /sys/class/net); grep CapEff /proc/self/status").output, end="")

        box.run(["git", "clone", "--", repository, "shop"], check=True)
        box.run(["pip", "install", "--index-url", index, "-r", "shop/requirements.txt"], check=True)
        print("the tests exit with", box.run("python3 -B -m unittest", cwd="shop").exit_code)

        source = box.read("shop/app.py")
        box.write("shop/app.py", source.replace(b"price + count", b"price * count"))
        with box.stream("python3 -m unittest --verbose", cwd="shop") as tests:
            for chunk in tests:
                sys.stdout.write(chunk.data.decode(errors="replace"))
        print("the tests exit with", tests.ending and tests.ending.exit_code)

        server = box.spawn("python3 app.py", cwd="shop")
        with box.logs(server, follow=True) as log:
            print(next(log).data.decode(errors="replace").strip())
        box.run("curl -fsS --create-dirs --output results/total.txt localhost:8000", check=True)
        box.run("git -C shop diff > results/fix.patch", check=True)
        box.cancel(server)

        box.download("results", results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repository", default="http://127.0.0.2:8001/shop.git")
    parser.add_argument("--index", default="http://127.0.0.2:8002/")
    parser.add_argument("--results", default="results", type=Path)
    work(**vars(parser.parse_args()))
