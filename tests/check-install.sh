#!/bin/sh
# Install hepaflow as a user would, outside the checkout, and run the demo from there.
# Usage: check-install.sh PYTHON [wheel|git] [EXTRAS, such as "[gpu]"]
set -eu
python="$1" from="${2:-wheel}" extras="${3:-}" checkout="$(cd "$(dirname "$0")/.." && pwd)"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONDONTWRITEBYTECODE PYTHONPATH HEPAFLOW_WORKSPACE
export NUMBA_CACHE_DIR="$work/kernels"

"$python" -m venv env
if [ "$from" = git ]; then
    env/bin/pip install --quiet --no-compile "hepaflow$extras @ git+file://localhost$checkout"
else
    env/bin/pip wheel --quiet --no-deps "$checkout"
    env/bin/pip install --quiet --no-compile "$(ls hepaflow-*.whl)$extras"
fi

# A user's own modules have names that ours also have.
for name in db orchestrator workers; do echo "raise SystemExit('The wrong $name was imported.')" > "$name.py"; done
export PYTHONPATH="$work"
env/bin/python -c "import hepaflow; hepaflow.extract, hepaflow.LSRClassifier"

# That takes the migrations, the kernels and the report's template, and the pages take theirs.
env/bin/hepaflow demo --patients 40
test "$(env/bin/hepaflow export predictions --workspace hepaflow-demo | grep -c ,lsr,)" = 40
grep -q "<h2>Cohort" hepaflow-demo/report.html
env/bin/hepaflow send PHANTOM-0001 --out sent --workspace hepaflow-demo
env/bin/python - <<'END'
import socket, subprocess, requests

with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
server = subprocess.Popen(["env/bin/hepaflow", "web", "--port", str(port), "--workspace", "hepaflow-demo"], stderr=subprocess.PIPE)
try:
    assert b"http://" in server.stderr.readline()
    client, address = requests.Session(), f"http://127.0.0.1:{port}"
    client.post(f"{address}/login", {"name": "hepaflow", "password": open("hepaflow-demo/passwords/web").read().strip()})
    for path in "/", "/studies", "/studies/1", "/stacks/1/slices/5", "/viewer.js", "/review", "/models", "/report":
        client.get(address + path).raise_for_status()
finally:
    server.terminate()
END
echo "hepaflow$extras works from a $from install on $(env/bin/python --version)."
