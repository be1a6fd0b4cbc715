#!/bin/sh
# Stands in for systemctl, loginctl, launchctl or schtasks, by the name that it is called by. It notes each
# call in $HOME/calls, and runs what the definition says with no environment but what that gives.
# A file in $HOME changes its answers: `no-bus`, `masked`, or `not-admin`.
name=${0##*/}
PATH=/usr/bin:/bin
echo "$name $*" >>"$HOME/calls"

start() {
    if [ -e "$HOME/pid" ]; then return; fi
    env -i HOME="$HOME" "$@" </dev/null >/dev/null 2>>"$HOME/journal" &
    echo $! >"$HOME/pid"
}
is_running() {
    ps -o stat= -p "$1" 2>/dev/null | grep -qv Z || grep -qs '^State:.[^Z]' "/proc/$1/status"
}
stop() {
    [ -e "$HOME/pid" ] || return 0
    pid=$(cat "$HOME/pid")
    rm "$HOME/pid"
    kill "$pid"
    for _ in $(seq 1200); do
        is_running "$pid" || return 0
        sleep 0.05
    done
    return 1
}
refuse_if() {
    if [ -e "$HOME/$1" ]; then echo "$2" >&2 && exit 1; fi
}
# The part of the definition that a pattern's group matches.
part() {
    tr -d '\0' <"$definition" | LC_ALL=C sed -n "s|$1|\\1|p" | head -n 1
}

case "$name $*" in
    systemctl*) refuse_if no-bus 'Failed to connect to bus: No medium found' ;;
esac
case "$name $*" in
    'systemctl --user start envlink.service')
        refuse_if masked 'Unit envlink.service is masked.'
        definition=$HOME/.config/systemd/user/envlink.service
        start "$(part '^Environment="\(ENVLINK_HOME=.*\)"')" "$(part '^Environment="\(PATH=.*\)"')" \
            "$(part '^ExecStart="\(.*\)" serve')" serve
        ;;
    'launchctl bootstrap '*)
        definition=$3
        start "ENVLINK_HOME=$(part '.*ENVLINK_HOME</key><string>\(.*\)<.*')" \
            "PATH=$(part '.*PATH</key><string>\(.*\)<.*')" "$(part '^ *<string>\(/.*\)<.*')" serve
        ;;
    # As `service supervise` would. Only on Windows does its node end with it.
    'schtasks /Run '*)
        definition=$HOME/AppData/Local/envlink/task.xml
        start "ENVLINK_HOME=$(part '.*--home "\([^"]*\)".*')" "PATH=$(part '.*--path "\([^"]*\)".*')" \
            "$(part '.*<Command>\(.*\)<.*')" serve
        ;;
    'systemctl --user stop envlink.service' | 'launchctl bootout '* | 'schtasks /End '*) stop ;;
    'launchctl print '*) [ -e "$HOME/pid" ] ;;
    'schtasks /Create '*)
        if tr -d '\0' <"$5" | grep -aq S4U; then refuse_if not-admin 'ERROR: Access is denied.'; fi
        ;;
    'loginctl show-user '*) if [ -e "$HOME/lingers" ]; then echo Linger=yes; else echo Linger=no; fi ;;
    'loginctl --no-ask-password enable-linger '*)
        refuse_if not-admin 'Could not enable linger: Access denied'
        touch "$HOME/lingers"
        ;;
esac
