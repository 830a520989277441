#!/bin/sh
# Writes a hosts file in which JOB.NAMESPACE.alloc names the addresses of a job's running allocations. Needs jq.
#
#   allocwatch watch --namespace default --exec './hosts.sh /var/lib/allocwatch/hosts'
set -eu
file=${1:?give the path of the hosts file}

# A job's ID can be any text, so only those that are host names get a line.
jq -r '
  .allocations[] | select(.state == "running")
  | "\(.job).\(.namespace).alloc" as $name | select($name | test("\\A[A-Za-z0-9_.-]+\\z"))
  | .addresses[] | select(.scope == "cluster" and (.conflict | not))
  | "\(.ip) \($name)"
' > "$file.new"

# A reader sees the old file or the new one, never half of it.
mv "$file.new" "$file"
