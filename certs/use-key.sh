#!/bin/sh
# Makes a private key of your own a node's identity. The node makes a certificate for it at its next start.
set -eu

fail() {
    printf 'error: %s\nhelp: %s\n' "$1" "$2" >&2
    exit 2
}
usage='use-key.sh [--replace] [--home DIR] KEY.pem'

home=${ENVLINK_HOME:-}
replace=no
key=
while [ $# -gt 0 ]; do
    case $1 in
        --replace) replace=yes ;;
        --home)
            [ $# -ge 2 ] || fail '--home needs a folder' "$usage"
            home=$2
            shift
            ;;
        -*) fail "$1 is not an option" "$usage" ;;
        *)
            [ -z "$key" ] || fail 'there is more than one key' "$usage"
            key=$1
            ;;
    esac
    shift
done
if [ -z "$home" ]; then
    case $(uname) in
        Darwin) home="$HOME/Library/Application Support/envlink" ;;
        *) home="${XDG_DATA_HOME:-$HOME/.local/share}/envlink" ;;
    esac
fi
state=$home/state

[ -n "$key" ] || fail 'no key is named' "$usage"
if [ ! -f "$key" ] || [ ! -r "$key" ]; then
    fail "cannot read $key" "$usage"
fi
if ! grep -Eq '^-----BEGIN (RSA |EC )?PRIVATE KEY-----' "$key" || grep -q '^Proc-Type:.*ENCRYPTED' "$key"; then
    fail "$key holds no unencrypted private key in PEM" "convert it with: openssl pkey -in $key -out plain.pem"
fi
if [ -e "$state/node.key" ] && [ "$replace" = no ]; then
    fail "the node in $home already has an identity, and a new key ends all its links" \
        'to do it anyway, stop the node and add --replace'
fi

umask 077
mkdir -p "$state"
# Copied first, so that a failure here leaves the old identity in place.
cat -- "$key" >"$state/node.key.new"
if [ -e "$state/node.key" ] || [ -e "$state/node.crt" ]; then
    old=$(mktemp -d "$state/old-identity.XXXXXX")
    for file in node.key node.crt; do
        if [ -e "$state/$file" ]; then mv "$state/$file" "$old/"; fi
    done
    echo "The old identity is kept in $old"
fi
mv "$state/node.key.new" "$state/node.key"
echo "The node in $home uses this key from its next start."
