#!/bin/sh
# Writes a hosts file in which JOB.NAMESPACE.alloc names the addresses of a job's ready allocations. Needs jq.
#
#   allocwatch watch --namespace default --exec './hosts.sh /var/lib/allocwatch/hosts'
set -eu
file=${1:?give the path of the hosts file}

# A canary is left out until it is promoted. A job's ID can be any text, so only those that are host names get a line.
jq -r '
  .allocations[] | select(.ready and (.canary | not))
  | "\(.job).\(.namespace).alloc" as $name | select($name | test("\\A[A-Za-z0-9_.-]+\\z"))
  | .addresses[] | select(.scope == "cluster" and (.conflict | not))
  | "\(.ip) \($name)"
' > "$file.new"

# A reader sees the old file or the new one, never half of it.
mv "$file.new" "$file"
