#!/bin/sh
# What `make demo` runs inside the lab. The argument is the lab's folder.
set -eu
lab=$1

# Four tries reach every server of the lab's pool. Its hosts may all share 127.0.0.1, hence --per-address.
zerortt scan "$lab/hosts.csv" --db "$lab/zerortt.db" --tries 4 --timeout 3 --per-address 100

echo "The report: $(zerortt report --db "$lab/zerortt.db")"
