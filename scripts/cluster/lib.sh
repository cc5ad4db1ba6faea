# shellcheck shell=bash disable=SC2034
# Sourced by the scripts of the test cluster. Each checkout has its own, unless LEASEBOX_CLUSTER names one.

# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

here=$repo/scripts/cluster
tools=$repo/.tools/kube/bin
PATH=$tools:$PATH
name=leasebox-cluster-${LEASEBOX_CLUSTER:-$(hash_inputs <<<"$repo" | cut -c-8)}
state=/tmp/$name
[[ $name =~ ^[a-z0-9-]+$ ]] || die "set LEASEBOX_CLUSTER to lower-case letters, digits or dashes"

namespace=leasebox-test
nodes=(n1 n2)
# The API server, DNS and PostgreSQL are on the first node.
first=10.77.0.1
controllers=(cpu cpuacct cpuset memory devices freezer blkio pids systemd)

# Only a kubeconfig that these scripts made, or were given by name, is ever used.
given=${LEASEBOX_TEST_KUBECONFIG:-}
[[ $given != "$state/admin.kubeconfig" ]] || given=
export KUBECONFIG=${given:-$state/admin.kubeconfig} KUBERC=off KUBECACHEDIR=$state/cache
[[ $given ]] || unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

# Runs a command where the cluster can be reached: its nodes have no route to or from the machine.
near() {
    if [[ $given ]]; then "$@"; else nsenter --target "$(<"$state/n1/pid")" --net "$@"; fi
}

is_up() { [[ $given || -e $state/ready ]]; }
