#!/usr/bin/env bash
# Runs a command as two MPI ranks that share only a virtual cable: two_hosts.sh COMMAND...
# Each has a network namespace and a host name of its own, and neither can reach anything else.
set -euo pipefail

case ${TWO_HOSTS_STAGE:-} in
  "")
    TWO_HOSTS_STAGE=network exec unshare --map-root-user --net --mount "$0" "$@"
    ;;
  network)
    mount -t tmpfs none /run
    ip link add first type veth peer name second
    for end in first:10.0.0.1 second:10.0.0.2; do
      link=${end%:*} host=${end#*:}
      ip netns add "$host"
      ip link set "$link" netns "$host" name cable
      ip -n "$host" address add "$host/24" dev cable
      ip -n "$host" link set cable up
      ip -n "$host" link set lo up
    done
    export TWO_HOSTS_STAGE=login UCX_TLS=tcp,self FI_PROVIDER=tcp
    ip netns exec 10.0.0.1 mpiexec -launcher rsh -launcher-exec "$(realpath "$0")" \
      -iface cable -hosts 10.0.0.1,10.0.0.2 -n 2 "$@"
    echo "The first sent $(ip netns exec 10.0.0.1 cat /sys/class/net/cable/statistics/tx_bytes) bytes."
    ;;
  login) # The launcher calls this as it would call rsh.
    host=$1
    shift
    exec ip netns exec "$host" unshare --uts sh -c "hostname $host && exec $*"
    ;;
esac
