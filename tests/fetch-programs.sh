#!/bin/sh
# Fetch the programs that the tests need, and print the folders of redis-server and PostgreSQL's initdb as a PATH.
set -eu

# PostgreSQL refuses root, so root's copy must lie where another user can run it.
if [ "$(id -u)" = 0 ]; then own=/opt/hepaflow-test-servers; sudo=""; else own="$HOME/.cache/hepaflow/test-servers"; sudo=sudo; fi

folder_of() {
    for program in "$(command -v "$1" || true)" /usr/lib/postgresql/*/bin/"$1" "$own/bin/$1" \
        /opt/homebrew/opt/postgresql*/bin/"$1" /usr/local/opt/postgresql*/bin/"$1"; do
        if [ -x "$program" ]; then dirname "$program"; return; fi
    done
    return 1
}

if ! folder_of redis-server >/dev/null || ! folder_of initdb >/dev/null; then
    conda="$(command -v micromamba || command -v mamba || command -v conda || true)"
    if [ -n "$conda" ]; then
        "$conda" create --quiet --yes --prefix "$own" --override-channels --channel conda-forge redis-server postgresql
    elif command -v apt-get >/dev/null; then
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes redis-server postgresql
    elif command -v brew >/dev/null; then
        brew install redis postgresql@17
    else
        echo "Install Redis and PostgreSQL, or micromamba to fetch them."
        exit 1
    fi >&2
fi

packages=""
for pair in chromium:chromium docker-compose:docker-compose systemd-analyze:systemd openssl:openssl \
    /usr/sbin/Orthanc:"orthanc orthanc-dicomweb" dciodvfy:dicom3tools; do
    command -v "${pair%:*}" >/dev/null || packages="$packages ${pair#*:}"
done
if [ -n "$packages" ]; then
    command -v apt-get >/dev/null || { echo "Install these:$packages" >&2; exit 1; }
    $sudo apt-get update -qq >&2
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $packages >&2
fi
echo "$(folder_of redis-server):$(folder_of initdb):/usr/sbin"
