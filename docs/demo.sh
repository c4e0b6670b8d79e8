#!/bin/sh
# What `make demo` runs inside the lab. The argument is the lab's folder.
set -eu
lab=$1

# Four tries reach every server of the lab's pool. Its hosts may all share 127.0.0.1, hence --per-address.
common="--tries 4 --timeout 2 --per-address 100"
zerortt scan "$lab/hosts.csv" --db "$lab/zerortt.db" $common --probes tfo,tls,quic,dns --subnet 192.0.2.0/24
zerortt scan "$lab/resolvers.csv" --db "$lab/zerortt.db" $common --probes resolver

echo "The report: $(zerortt report --db "$lab/zerortt.db")"
