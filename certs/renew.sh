#!/bin/sh
# Gives a node a new certificate for the key that it has, so its id and its links stay. Needs openssl.
set -eu

fail() {
    printf 'error: %s\nhelp: %s\n' "$1" "$2" >&2
    exit 2
}
usage='renew.sh [--home DIR] [--days N] [--ca CERT.pem --ca-key KEY.pem]'

case $(uname) in
    Darwin) home="$HOME/Library/Application Support/envlink" ;;
    *) home="${XDG_DATA_HOME:-$HOME/.local/share}/envlink" ;;
esac
home=${ENVLINK_HOME:-$home}
days=365 ca='' ca_key=''
while [ $# -gt 0 ]; do
    case $1 in
        --home) home=${2:-} ;;
        --days) days=${2:-} ;;
        --ca) ca=${2:-} ;;
        --ca-key) ca_key=${2:-} ;;
        *) fail "$1 is not an option" "$usage" ;;
    esac
    [ -n "${2:-}" ] || fail "$1 needs a value" "$usage"
    shift 2
done
key=$home/state/node.key

command -v openssl >/dev/null || fail 'openssl is not installed' 'install OpenSSL 1.1.1 or later'
[ "$days" -gt 0 ] 2>/dev/null || fail "$days is not a number of days" "$usage"
[ "${ca:+set}" = "${ca_key:+set}" ] || fail '--ca and --ca-key go together' "$usage"
[ -r "$key" ] || fail "cannot read $key" 'start the node once, or name its folder with --home'

umask 077
work=$(mktemp -d "$home/state/renew.XXXXXX")
trap 'rm -rf "$work"' EXIT
# TLS takes only certificates of version 3, which is what extensions make them.
cat >"$work/extensions" <<END
basicConstraints = critical, CA:FALSE
extendedKeyUsage = serverAuth, clientAuth
END
if [ -n "$ca" ]; then
    set -- -CA "$ca" -CAkey "$ca_key"
else
    set -- -signkey "$key"
fi
{
    openssl req -new -key "$key" -subj '/CN=envlink node' -out "$work/request" &&
        openssl x509 -req -in "$work/request" -days "$days" -extfile "$work/extensions" \
            -set_serial "0x$(openssl rand -hex 16)" "$@" -out "$work/node.crt"
} 2>"$work/said" || fail "openssl made no certificate: $(grep -vi 'signature ok\|^subject=' "$work/said" | head -n 1)" \
    'the old one is still in place; check the files that you named'

mv "$work/node.crt" "$home/state/node.crt"
id=$(openssl pkey -in "$key" -pubout -outform DER | openssl dgst -sha256 | sed 's/.* //')
echo "The node $id has a new certificate for $days days, which it shows from its next start."
